const element = (tag, properties, ...children) => {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);  // a string becomes text, never markup
  return made;
};
async function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), character => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// Panels wrap to the width of the window. Vega warns of every layer that a panel leaves empty, so only its errors are logged.
function draw(target, spec) {
  const room = Math.min(target.clientWidth || Infinity, document.body.clientWidth);
  const columns = spec.columns && Math.max(1, Math.min(spec.columns, Math.floor(room / (spec.spec.width + 50)) || 1));
  return vegaEmbed(target, {...spec, ...columns && {columns}}, {renderer: "svg", actions: false, logLevel: 1});
}

// One chart at a time, after what is urgent, so that the page stays usable.
// If many lie in closed folds, each waits until its fold opens.
const urgent = [], MOST_DRAWN_UNSEEN = 30;
let drawing;
function drawCharts() {
  const waiting = [...document.querySelectorAll(".chart:not(.queued)")];
  const [open, folded] = [false, true].map(isFolded => waiting.filter(chart => !!chart.closest("details:not([open])") === isFolded));
  const isLight = folded.length <= MOST_DRAWN_UNSEEN && folded.every(chart => chart.textContent.length < 200_000);
  for (const chart of isLight ? [...open, ...folded] : open) {
    chart.classList.add("queued");
    drawing = drawing.then(() => new Promise(resolve => setTimeout(resolve))).then(async () => {
      const spec = JSON.parse(chart.textContent), figure = chart.closest("figure");
      const records = structuredClone(spec.data?.values ?? Object.values(spec.datasets ?? {})[0] ?? []);
      offerFigure(figure, figure.id, (await draw(chart, spec)).view, records);
    }).catch(console.error);
  }
}

// The explorer follows the addresses of its own cells. Any other cell is a row of a table.
function reveal() {
  document.querySelector("tr.addressed")?.classList.remove("addressed");
  const cell = Number(new URLSearchParams(location.hash.slice(1)).get("cell"));
  const row = document.querySelector(`tr[data-cell="${cell}"]:not(.explored tr)`);
  const target = row ?? document.getElementById(decodeURIComponent(location.hash.slice(1)));
  for (let fold = target; fold; fold = fold.parentElement) if (fold.tagName === "DETAILS") fold.open = true;
  row?.classList.add("addressed");
  target?.scrollIntoView({block: row ? "center" : "start"});
}

// Paper has no folds. Those with a chart that is not drawn yet stay shut.
function unfoldForPrint() {
  const shut = [...document.querySelectorAll("details:not([open], .source, #papers-evidence)")]
    .filter(fold => !fold.querySelector(".chart:not(:has(svg))"));
  shut.forEach(fold => fold.open = true);
  addEventListener("afterprint", () => shut.forEach(fold => fold.open = false), {once: true});
}

function start() {
  document.querySelector("nav").append(...[...document.querySelectorAll("h2")].map((heading, index) => {
    heading.id ||= `section-${index + 1}`;
    return element("a", {href: `#${heading.id}`}, heading.textContent);
  }));
  for (const scroll of document.querySelectorAll("figure [data-rows]")) {
    const figure = scroll.closest("figure");
    offerTable(figure, figure.id, scroll.querySelector("table"), () => unpack(scroll.dataset.rows));
  }
  document.querySelector("#copy-methods")?.addEventListener("click", async ({target}) => {
    const paragraph = document.querySelector("#methods-text");
    getSelection().selectAllChildren(paragraph);
    target.textContent = await navigator.clipboard.writeText(paragraph.textContent).then(() => "Copied", () => "Selected");
  });
  drawing = Promise.all(urgent);
  drawCharts();
  reveal();
  // Charts above an address push it down as they are drawn.
  let hasMoved = false;
  for (const event of ["wheel", "pointerdown", "keydown"]) addEventListener(event, () => hasMoved = true, {once: true, passive: true});
  drawing.then(() => hasMoved || dispatchEvent(new HashChangeEvent("hashchange")));
  document.addEventListener("toggle", drawCharts, true);
  addEventListener("hashchange", reveal);
  addEventListener("beforeprint", unfoldForPrint);
}
