const element = (tag, properties, ...children) => {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);  // a string becomes text, never markup
  return made;
};
// Vega warns of every layer that a panel leaves empty, so only its errors are logged.
const draw = (target, spec) => vegaEmbed(target, spec, {renderer: "svg", actions: false, logLevel: 1});

document.querySelector("nav").append(...[...document.querySelectorAll("h2")].map((heading, index) => {
  heading.id ||= `section-${index + 1}`;
  return element("a", {href: `#${heading.id}`}, heading.textContent);
}));

// One chart at a time, so that the page stays usable. Those in a closed fold wait until it opens.
let drawing = Promise.resolve();
function drawOpenCharts() {
  for (const chart of document.querySelectorAll(".chart:not(.queued)")) {
    if (chart.closest("details:not([open])")) continue;
    chart.classList.add("queued");
    drawing = drawing
      .then(() => new Promise(resolve => setTimeout(resolve)))
      .then(() => draw(chart, JSON.parse(chart.textContent)))
      .catch(console.error);
  }
}
document.addEventListener("toggle", drawOpenCharts, true);
drawOpenCharts();
