// Draws each .chart from the JSON inside it, in the colours of the reader's theme.
const COLOURS = ["#5470f0", "#e8873a", "#22a585", "#cf5aa6", "#c9a816", "#38aad9"];
const charts = [...document.querySelectorAll(".chart")].map((frame) => [frame, frame.querySelector("script").textContent]);

function draw() {
  for (const [frame, json] of charts) {
    const { data, layout } = JSON.parse(json);
    const { color, outlineColor: grid, backgroundColor, fontFamily } = getComputedStyle(frame);
    const font = { color, family: fontFamily, size: 12 };
    for (const axis of [layout.xaxis, layout.yaxis]) {
      Object.assign(axis, { gridcolor: grid, zerolinecolor: grid, ticklabelstandoff: 4, automargin: true, fixedrange: true });
      if (axis.title) Object.assign(axis.title, { standoff: 10, font });
    }
    for (const shape of layout.shapes) Object.assign(shape, { line: { color, width: 1, dash: "dot" } });
    const theme = {
      font,
      colorway: COLOURS,
      paper_bgcolor: backgroundColor,
      plot_bgcolor: backgroundColor,
      margin: { t: 16, r: 20, b: 44, l: 56 },
      showlegend: true,
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom" },
      hoverlabel: { font: { family: fontFamily } },
    };
    Plotly.react(frame, data, { ...theme, ...layout }, { responsive: true, displayModeBar: false, showSendToCloud: false });
  }
}

document.fonts.ready.then(draw);
document.addEventListener("theme", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
