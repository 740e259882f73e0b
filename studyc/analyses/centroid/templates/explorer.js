async function explore(root) {
  const {forms, claims: packedClaims, cells} = JSON.parse(root.querySelector("script").textContent);
  const selects = [...root.querySelectorAll("select")];
  const keys = selects.map(select => select.name).filter(key => key !== "rule");
  const placeKeys = keys.filter(key => key !== "concept" && key !== "layer");

  async function unpack(packed) {
    const bytes = Uint8Array.from(atob(packed), character => character.charCodeAt(0));
    return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  }
  const recordsOf = (name, columns) =>
    columns[0].map((_, i) => Object.fromEntries(forms[name].columns.map((key, j) => [key, columns[j][i]])));
  const literal = value => typeof value === "number" ? value : `'${value.replaceAll("'", "''")}'`;

  function table({columns, numeric}, rows) {
    const shown = columns.filter(column => rows.some(row => row[column] !== "–"));
    const line = (tag, textOf) => element("tr", {}, ...shown.map(column =>
      element(tag, {className: numeric[columns.indexOf(column)] ? "n" : ""}, textOf(column))));
    return element("table", {}, line("th", column => column), ...rows.map(row => line("td", column => row[column])));
  }

  const views = {};
  async function fill(name, rows, choice) {
    const part = root.querySelector(`[data-part="${name}"]`), content = part.querySelector(".content");
    part.hidden = !rows;
    if (!rows) return;
    const {query, spec} = forms[name];
    part.querySelector("pre").textContent = query.trim().replace(/\$(\w+)/g, (_, key) => literal(choice[key]));
    if (!spec) return content.replaceChildren(table(forms[name], rows));
    views[name]?.finalize();
    views[name] = await draw(content, {...spec, data: {values: rows}});
  }

  const claims = recordsOf("claims", (await unpack(packedClaims)).claims);
  const allCells = claims.filter(row => row.claim === "decodability" && row.rule === "published");
  const hasStrict = claims.some(row => row.rule === "strict" && row.verdict !== null);
  let mapped;

  // Each filter offers what those before it leave, and keeps its value where it can.
  async function show(wanted) {
    let left = allCells;
    for (const select of selects) {
      const key = select.name;
      const values = key === "rule" ? ["published", ...hasStrict ? ["strict"] : []] : [...new Set(left.map(row => row[key]))];
      const value = values.find(each => String(each) === String(wanted[key])) ?? values[0];
      select.replaceChildren(...values.map(each => new Option(each, each, false, each === value)));
      select.parentElement.hidden = values.length < 2;
      if (key !== "rule") left = left.filter(row => row[key] === value);
    }
    const choice = {...left[0], rule: selects.at(-1).value};

    const place = JSON.stringify([...placeKeys, "rule"].map(key => choice[key]));
    if (place !== mapped) {
      mapped = place;
      await fill("claims", claims.filter(row =>
        placeKeys.every(key => row[key] === choice[key]) && row.rule === choice.rule), choice);
      views.claims.view.addEventListener("click", (_, item) => {
        if (!item?.datum?.cell) return;
        chooseCell(item.datum.cell);
        // In a narrow window the evidence lies under the map, which may be many screens tall.
        const panel = root.querySelector("#evidence");
        if (panel.getBoundingClientRect().top > innerHeight * 0.8) panel.scrollIntoView();
      });
    }
    await views.claims.view.signal("chosen", choice.cell).runAsync();

    const evidence = await unpack(cells[choice.cell]);
    for (const {dataset: {part}} of root.querySelectorAll("#evidence [data-part]")) {
      await fill(part, evidence[part] && recordsOf(part, evidence[part]), choice);
    }
    root.querySelector("#evidence h3").replaceChildren(
      `${choice.concept} at layer ${choice.layer}`,
      element("small", {}, `${choice.model} · ${choice.task} · ${choice.site} · ${choice.setting} · cell ${choice.cell}`));
    root.dataset.cell = choice.cell;
  }

  let showing = Promise.resolve();
  const choose = wanted => showing = showing.then(() => show(wanted)).catch(console.error);
  const filters = () => Object.fromEntries(selects.map(select => [select.name, select.value]));
  const chooseCell = cell => choose({...allCells.find(row => row.cell === cell), rule: filters().rule});
  root.querySelector("form").addEventListener("change", () => choose(filters()));
  chooseCell(Number(root.dataset.first));
}
document.querySelectorAll("#explorer").forEach(explore);
