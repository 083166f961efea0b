// Drawing figures, saving them, and choosing a class in them.
const views = new Map(); // by the figure's element

function toRows(columns) {
  const names = Object.keys(columns);
  return columns[names[0]].map((_, i) => Object.fromEntries(names.map((n) => [n, columns[n][i]])));
}

async function draw(figure, name, spec, values, { before = [], after = [] } = {}) {
  const plot = make("div", {});
  const saving = make("div", { className: "saving" });
  figure.replaceChildren(...before, make("div", { className: "wide" }, plot), ...after, saving);
  const whole = { ...spec, params: [...(spec.params ?? []), { name: "chosen", value: state.chosen }] };
  if (values) whole.data = { values: values.map((each) => ({ ...each })) };
  const { view } = await vegaEmbed(plot, whole, { actions: false, renderer: "svg", config: data.config });
  if (!plot.isConnected) return view.finalize(); // something else has been drawn there since
  for (const [other, old] of views) {
    if (other !== figure && other.isConnected) continue;
    old.finalize();
    views.delete(other);
  }
  views.set(figure, view);
  if (view.signal("chosen") !== state.chosen) view.signal("chosen", state.chosen).runAsync();

  const svg = async () => save(`${name}.svg`, await view.toSVG(), "image/svg+xml");
  const png = async () => (await view.toCanvas(3)).toBlob((blob) => save(`${name}.png`, blob, "image/png"));
  const label = (format) => ({ ariaLabel: `Save ${name} as ${format}` });
  saving.append("Save as", link("SVG", svg, label("SVG")), link("PNG", png, label("PNG")));
  plot.onclick = (event) => {
    const name = classNear(plot, event);
    if (name === undefined) return;
    choose(name);
    if (event.pointerType === "touch") showToast(name);
    else goToClass();
  };
}

// A finger is far wider than a point.
function classNear(plot, { clientX, clientY }) {
  let [best, least] = [undefined, 24];
  for (const mark of plot.querySelectorAll(".role-mark path")) {
    const name = mark.__data__?.datum?.class;
    if (name === undefined || mark.closest(".mark-line")) continue;
    const box = mark.getBoundingClientRect();
    const distance = Math.hypot(box.x + box.width / 2 - clientX, box.y + box.height / 2 - clientY);
    if (distance < least) [best, least] = [name, distance];
  }
  return best;
}

function markChosen() {
  for (const view of views.values()) view.signal("chosen", state.chosen).runAsync();
}

function showToast(name) {
  byId("toast-name").textContent = name;
  byId("toast").hidden = false;
  clearTimeout(showToast.timer);
  showToast.timer = setTimeout(() => (byId("toast").hidden = true), 8000);
}
