// The files that the buttons under each table and figure give. They follow `studyc export`.

function csvOf(rows) {
  const isFormula = text => /^(\s*[-+=@]|[\t\r])/.test(text) && !/^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$/.test(text);
  const field = value => {
    let text = value === null || value === undefined ? "" : typeof value === "object" ? JSON.stringify(value) : String(value);
    if (typeof value === "string" && isFormula(text)) text = `'${text}`;
    return /[",\n\r]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  };
  // Without the mark, Excel reads a CSV file in a local code page.
  return "\ufeff" + rows.map(row => row.map(field).join(",") + "\n").join("");
}

function latexOf(table) {
  const escaped = text => [...text.replace(/[\x00-\x1f\x7f\x85\u2028\u2029]+/g, " ")]
    .map(character => character === "-" && text.includes("--") ? "-{}" : latexEscapes[character] ?? character).join("");
  const [header, ...body] = [...table.rows].map(row => [...row.cells].map(cell => escaped(cell.textContent)).join(" & ") + " \\\\");
  const alignment = [...table.rows[0].cells].map(cell => cell.classList.contains("n") ? "r" : "l").join("");
  return [`\\begin{tabular}{${alignment}}`, "\\toprule", header, "\\midrule", ...body, "\\bottomrule", "\\end{tabular}", ""].join("\n");
}

// One page that holds one lossless picture. A browser can embed no fonts, and the labels may be in any script.
async function pdfOf(view) {
  const {width, height} = await view.toCanvas(1);
  const canvas = await view.toCanvas(Math.min(6, Math.sqrt(3e7 / (width * height)), 16000 / Math.max(width, height)));
  const rgba = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
  const rgb = new Uint8Array(rgba.length / 4 * 3);
  for (let from = 0, to = 0; from < rgba.length; from += 4, to += 3) {
    rgb[to] = rgba[from], rgb[to + 1] = rgba[from + 1], rgb[to + 2] = rgba[from + 2];
  }
  const pixels = await new Response(new Blob([rgb]).stream().pipeThrough(new CompressionStream("deflate"))).blob();
  const stream = (facts, content) => [`<< ${facts} /Length ${content.size} >>\nstream\n`, content, "\nendstream"];
  const objects = [
    ["<< /Type /Catalog /Pages 2 0 R >>"],
    ["<< /Type /Pages /Kids [3 0 R] /Count 1 >>"],
    [`<< /Type /Page /Parent 2 0 R /MediaBox [0 0 ${width} ${height}] /Resources << /XObject << /Figure 5 0 R >> >> /Contents 4 0 R >>`],
    stream("", new Blob([`${width} 0 0 ${height} 0 0 cm /Figure Do`])),
    stream(`/Subtype /Image /Width ${canvas.width} /Height ${canvas.height} /ColorSpace /DeviceRGB /BitsPerComponent 8 /Filter /FlateDecode`, pixels),
  ];
  let file = new Blob(["%PDF-1.4\n"]), places = "";
  objects.forEach((parts, i) => {
    places += `${String(file.size).padStart(10, "0")} 00000 n \n`;
    file = new Blob([file, `${i + 1} 0 obj\n`, ...parts, "\nendobj\n"]);
  });
  const count = objects.length + 1;
  return new Blob([file, `xref\n0 ${count}\n0000000000 65535 f \n${places}trailer\n<< /Size ${count} /Root 1 0 R >>\nstartxref\n${file.size}\n%%EOF\n`]);
}

function offer(exhibit, name, files) {
  const button = ([label, suffix, make]) => element("button", {type: "button", ariaLabel: `Download ${name} as ${label}`, async onclick() {
    const href = URL.createObjectURL(new Blob([await make()]));
    element("a", {href, download: `${name}.${suffix}`}).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }}, label);
  exhibit.querySelector(".downloads").replaceChildren(...files.map(button));
}

const offerTable = (exhibit, name, table, values) =>
  offer(exhibit, name, [["CSV", "csv", async () => csvOf(await values())], ["LaTeX", "tex", () => latexOf(table)]]);

function offerFigure(exhibit, name, view, records) {
  const columns = Object.keys(records[0] ?? {});
  const csv = () => csvOf([columns, ...records.map(record => columns.map(column => record[column]))]);
  offer(exhibit, name, [["SVG", "svg", () => view.toSVG()], ["PDF", "pdf", () => pdfOf(view)], ["CSV", "csv", csv]]);
}
