// The view of one class.
const short = (x) => (x === null || x === undefined ? "–" : Math.abs(x) >= 100 || Number.isInteger(x) ? x.toFixed(0) : x.toPrecision(3));
const percent = (x) => (x === null ? "–" : `${Math.round(100 * x)}%`);
const cell = (content, className = "") => make("td", { className }, ...[content].flat());
const number = (content) => cell(content, "number");
const line = (...cells) => make("tr", {}, ...cells);
// A heading that begins with # stands over numbers.
const headings = (...names) =>
  line(...names.map((x) => make("th", { className: x[0] === "#" ? "number" : "" }, x.replace("#", ""))));

function classLink(name) {
  if (!state.rows.some((each) => each.class === name) && !state.diagnosed.has(name)) return name;
  return link(name, (event) => {
    event.stopPropagation();
    choose(name);
    goToClass(event.target);
  });
}

function goToClass(from) {
  const [back, top] = [byId("back"), scrollY];
  back.hidden = false;
  back.onclick = () => {
    back.hidden = true;
    scrollTo(0, top);
    (from?.isConnected ? from : byId("search")).focus({ preventScroll: true });
  };
  byId("toast").hidden = true;
  byId("chosen-heading").focus({ preventScroll: true });
  byId("chosen-heading").scrollIntoView();
}

function showStanding(name) {
  const own = state.rows.find((each) => each.class === name) ?? {};
  const measures = ["accuracy", ...data.main].filter((x) => (own[x] ?? null) !== null);
  const lines = measures.map((measure) => {
    const values = state.rows.map((x) => x[measure]).filter((x) => x !== null).sort((a, b) => a - b);
    const share = percent(values.filter((x) => x < own[measure]).length / Math.max(1, values.length - 1));
    const bar = make("span", { className: "rank" });
    bar.style.setProperty("--share", share);
    const title = Object.assign(cell(measure), { title: data.meanings[measure] ?? "" });
    const median = values[values.length >> 1];
    return line(title, number(short(own[measure])), number(short(median)), cell([bar, share], "rank-cell"));
  });
  byId("standing").replaceChildren(headings("measure", "#value", "#median", "higher than"), ...lines);
}

function showRows(rows, count) {
  const sample = (position) => {
    const { image, text } = data.samples[position] ?? {};
    if (image) return [make("img", { src: image, alt: "" })];
    return text === undefined ? [] : [make("q", {}, text)];
  };
  const named = (split, row, id) => [split, `row ${row}`, id].filter(Boolean).join(", ");
  const lines = rows.map((x) => {
    const twin = x.other_row === undefined ? [] : [named(x.other_split, x.other_row, x.other_id)];
    return line(
      cell(x.probability === undefined ? x.kind : `likely ${x.kind} (${percent(x.probability)})`),
      cell([x.seed === undefined ? "" : `seed ${x.seed}, `, named(x.split, x.row, x.id), ...sample(x.sample)]),
      cell(x.other_label === undefined ? "" : classLink(x.other_label)),
      cell([...twin, ...sample(x.other_sample)]),
    );
  });
  byId("rows").replaceChildren(headings("finding", "row", "looks like", "repeats"), ...lines);
  for (const node of [byId("rows").parentNode, byId("save-rows"), byId("rows-hint")]) {
    if (node) node.hidden = !count;
  }
  const more = count > rows.length ? `${rows.length} of ${count}; pmg export --table rows lists them. ` : "";
  byId("rows-note").textContent = count ? `${more}Rows count from 0, as in your data.` : "None.";
}

function showPictures(name, rival) {
  const layers = state.model.pictures.filter(([, byClass]) => Object.hasOwn(byClass, name));
  const figures = layers.map(() => make("figure", {}));
  byId("pictures").replaceChildren(...figures);
  byId("pictures-note").hidden = !layers.length;
  byId("no-pictures").hidden = layers.length > 0;
  return layers.map(([layer, byClass], i) => {
    const [own, bytes] = [byClass[name][0], atob(byClass[name][1])];
    const points = Array.from({ length: bytes.length / 2 }, (_, j) => ({
      x: bytes.charCodeAt(2 * j),
      y: bytes.charCodeAt(2 * j + 1),
      of: j < own ? name : rival,
    }));
    const title = layers.length > 1 ? { title: layer || "final" } : {};
    return draw(figures[i], "picture", { ...data.specs.picture, ...title }, points);
  });
}

let steps;
function showDiagram(name) {
  const all = data.diagrams;
  if (!steps) {
    const [text, bytes] = [atob(all.steps), new Uint8Array(4 * all.ends.at(-1))];
    for (let i = 0; i < bytes.length; i++) bytes[i] = text.charCodeAt(i);
    steps = new DataView(bytes.buffer);
  }
  const [label, group] = [all.labels.indexOf(name), data.groups.indexOf(state.group)];
  const [bars, diameters] = [[], []];
  all.label.forEach((each, at) => {
    if (each !== label || all.group[at] !== group) return;
    diameters.push(all.diameter[at]);
    const length = (i) => (steps.getUint16(2 * i, true) / all.per_diameter) * all.diameter[at];
    for (let i = all.ends[at - 1] ?? 0; i < all.ends[at]; i++) {
      bars.push({ seed: all.seed[at], birth: length(2 * i), death: length(2 * i + 1) });
    }
  });
  if (!bars.length) return byId("diagram").replaceChildren("It has none.");
  const diameter = diameters.reduce((a, b) => a + b, 0) / diameters.length;
  const end = 1.05 * bars.reduce((most, bar) => Math.max(most, bar.death), 0);
  const first = bars.reduce((least, bar) => Math.min(least, bar.birth), end);
  const start = Math.max(0, first - 0.1 * end);
  const params = [{ name: "start", value: start }, { name: "end", value: end }];
  const lines = Object.entries({ diagonal: 0, ...data.taus }).flatMap(([line, tau]) =>
    [start, end].map((birth) => ({ line, birth, death: birth + tau * diameter })),
  );
  return draw(byId("diagram"), "diagram", { ...data.specs.diagram, params, datasets: { bars, lines } });
}

function showClass(name) {
  const [diagnosis, drawing] = [state.diagnosed.get(name), []];
  byId("chosen").textContent = name;
  byId("reason").textContent = diagnosis?.reason ?? "";
  showStanding(name);
  for (const part of ["rivals", "pictures", "rows"]) byId(`${part}-part`).hidden = !diagnosis;
  if (diagnosis) {
    const lines = diagnosis.rivals.map(([rival, share]) => line(cell(classLink(rival)), number(percent(share))));
    byId("rivals").replaceChildren(headings("class", "#share of its neighbours"), ...lines);
    showRows(diagnosis.rows, diagnosis.rowCount);
    drawing.push(...showPictures(name, diagnosis.rival));
  }
  return Promise.all([...drawing, data.diagrams && showDiagram(name)]);
}
