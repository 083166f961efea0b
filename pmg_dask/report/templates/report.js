// The choice of model and class, and the parts of the page that follow it.
const state = { rows: [], columns: [], diagnosed: new Map(), chosen: null, sort: null, ascending: false };
const WEAKEST = 8;

const signed = (r) => (r === null ? "–" : (r < 0 ? "−" : "+") + Math.abs(r).toFixed(2));
const span = (low, high) => (low === null ? "–" : `${signed(low)} to ${signed(high)}`);
const sameModel = (a, b) => a.axes.dataset === b.axes.dataset && a.axes.model === b.axes.model;
const agreement = (a, b) => Object.keys(a.axes).filter((x) => a.axes[x] === b.axes[x]).length;
const best = (items, score) => items.reduce((a, b) => (score(b) > score(a) ? b : a), items[0]);
const pause = () => new Promise((resume) => setTimeout(resume)); // lets the page respond

function setOptions(select, values, chosen, text = (value) => value) {
  select.replaceChildren(...values.map((value) => make("option", { value }, text(value))));
  select.value = chosen;
}

// The address keeps the choices, so that a reload or a link comes back to them.
function remember() {
  const choices = { ...state.group.axes, class: state.chosen, other: byId("other")?.value ?? "" };
  history.replaceState(null, "", `#${new URLSearchParams(choices)}`);
}

function showChooser() {
  for (const axis of data.axes) {
    const fixed = axis === "dataset" ? [] : axis === "model" ? ["dataset"] : ["dataset", "model"];
    const among = data.groups.filter((x) => fixed.every((a) => x.axes[a] === state.group.axes[a]));
    if (new Set(data.groups.map((x) => x.axes[axis])).size < 2) continue;
    if (!byId(axis)) byId("chooser").append(make("label", {}, `${axis} `, make("select", { id: axis })));
    const values = [...new Set(among.map((x) => x.axes[axis]))];
    setOptions(byId(axis), values, state.group.axes[axis], (x) => x || (axis === "split" ? "none" : "final"));
    byId(axis).onchange = ({ target }) => {
      const options = among.filter((x) => x.axes[axis] === target.value);
      const leads = (x) => (state.group.lead && fixed.length < 2 ? 10 : 0.5) * x.lead;
      showGroup(best(options, (x) => agreement(x, state.group) + leads(x)));
    };
  }
}

function showWeakest() {
  const { model, diagnosed } = state;
  byId("weakest-section").hidden = byId("overlaps-section").hidden = !model;
  if (!model) return [];
  const top = [...diagnosed.values()].slice(0, WEAKEST);
  const estimated = top.some((x) => x.estimate !== null);
  const lines = top.map((x) => {
    const interval = x.estimate_low === null ? "" : ` (${percent(x.estimate_low)} to ${percent(x.estimate_high)})`;
    const accuracy = estimated ? [number([percent(x.estimate), make("span", { className: "soft small" }, interval)])] : [];
    const rival = cell(x.rival === null ? "–" : classLink(x.rival));
    const row = line(cell(classLink(x.class)), number(short(x.risk)), rival, ...accuracy, cell(x.reason));
    return Object.assign(row, { ofClass: x.class });
  });
  const accuracy = estimated ? ["#likely accuracy"] : [];
  byId("weakest").replaceChildren(headings("class", "#risk", "rival", ...accuracy, "why"), ...lines);
  byId("remarks").textContent = model.remarks.replaceAll("`", "");
  byId("help").textContent = model.help.replaceAll("`", "");
  byId("balance").hidden = byId("how").hidden = !model.curve;
  byId("overlaps-section").hidden = !model.overlaps.class.length;
  return [
    model.curve && draw(byId("balance"), "balance", data.specs.balance, toRows(model.curve)),
    draw(byId("overlaps"), "overlaps", data.specs.overlaps, toRows(model.overlaps)),
  ];
}

function columnsOfClasses(every) {
  const measures = every ? data.scatters.map(([name]) => name) : data.main.slice(0, 4);
  return ["class", "risk", "rival", "accuracy", "estimate", ...measures].filter((name) =>
    state.rows.some((each) => (each[name] ?? null) !== null),
  );
}

function showClassHeadings() {
  const names = (state.columns = columnsOfClasses(byId("every-measure").checked));
  if (!names.includes(state.sort)) {
    state.sort = ["risk", "accuracy", "class"].find((name) => names.includes(name));
    state.ascending = state.sort !== "risk";
  }
  const cells = names.map((name) => {
    const sort = () => {
      Object.assign(state, { sort: name, ascending: name !== state.sort || !state.ascending });
      showClasses();
    };
    const className = ["class", "rival"].includes(name) ? "" : "number";
    return make("th", { className }, link(name, sort, { title: data.meanings[name] ?? "" }));
  });
  byId("classes").tHead.replaceChildren(line(...cells));
  showClasses();
}

// "Maple tree " finds maple_tree.
const words = (text) => text.normalize("NFKD").toLowerCase().replace(/\p{M}/gu, "").replace(/[\s_-]+/g, " ").trim();

function showClasses() {
  const { sort, ascending, columns: names } = state;
  const head = [...byId("classes").tHead.rows[0].cells];
  head.forEach((each, i) => (each.ariaSort = names[i] !== sort ? null : ascending ? "ascending" : "descending"));
  const order = new Intl.Collator(undefined, { numeric: true }).compare;
  const compare = (a, b) => (typeof a === "string" ? order(a, b) : a - b) * (ascending ? 1 : -1);
  const wanted = words(byId("search").value);
  const rows = state.rows
    .filter((each) => words(each.class).includes(wanted))
    .sort((a, b) => (a[sort] === null) - (b[sort] === null) || compare(a[sort], b[sort]));
  byId("no-match").textContent = rows.length ? "" : `No class matches “${byId("search").value.trim()}”.`;
  const lines = rows.map((each) => {
    const button = link(each.class, null, { tabIndex: -1 });
    const rest = names.slice(1).map((x) => (x === "rival" ? cell(each[x] ?? "–") : number(short(each[x]))));
    const onclick = () => {
      choose(each.class);
      goToClass(button);
    };
    return Object.assign(line(cell(button), ...rest), { onclick, ofClass: each.class });
  });
  byId("classes").tBodies[0].replaceChildren(...lines);
  markChosenRows();
}

// The table is one stop for the Tab key, and the arrows move within it.
function markChosenRows() {
  const rows = [...byId("classes").tBodies[0].rows];
  for (const row of [...rows, ...byId("weakest").rows]) row.classList.toggle("chosen", row.ofClass === state.chosen);
  const stop = rows.find((row) => row.classList.contains("chosen")) ?? rows[0];
  for (const row of rows) row.querySelector("button").tabIndex = row === stop ? 0 : -1;
  return stop;
}

function moveInClasses(event) {
  const row = event.target.closest("tr");
  const next = {
    ArrowDown: row.nextSibling,
    ArrowUp: row.previousSibling,
    Home: row.parentNode.firstChild,
    End: row.parentNode.lastChild,
  }[event.key];
  if (!next) return;
  event.preventDefault();
  next.querySelector("button").focus();
}

function choose(name) {
  state.chosen = name;
  if (!words(name).includes(words(byId("search").value))) {
    byId("search").value = "";
    showClasses();
  }
  const [row, box] = [markChosenRows(), byId("classes").parentNode];
  if (row && (row.offsetTop < box.scrollTop || row.offsetTop > box.scrollTop + box.clientHeight)) {
    box.scrollTop = row.offsetTop - box.clientHeight / 2;
  }
  markChosen();
  remember();
  return showClass(name);
}

function showSideBySide(wanted = byId("other").value) {
  const own = state.group;
  const shares = (x) => x !== own && x.axes.dataset === own.axes.dataset;
  const others = data.groups.filter((x) => shares(x) && (x.lead || agreement(x, own) === data.axes.length - 1));
  byId("other").closest("section").hidden = !others.length;
  if (!others.length) return null;
  const other = others.find((x) => x.name === wanted) ?? best(others, (x) => x.lead + !sameModel(x, own));
  setOptions(byId("other"), others.map((x) => x.name), other.name);
  const known = (name) => [own, other].every((x) => x.classes[name]?.some((value) => value !== null));
  const measures = ["accuracy", ...data.scatters.map(([name]) => name)].filter(known);
  const usual = measures.find((x) => String(own.classes[x]) !== String(other.classes[x])) ?? measures[0];
  const measure = measures.includes(state.compared) ? state.compared : usual;
  setOptions(byId("compared"), measures, measure);

  const theirs = new Map(toRows(other.classes).map((x) => [x.class, x[measure]]));
  const points = toRows(own.classes)
    .map((x) => ({ class: x.class, a: x[measure], b: theirs.get(x.class) }))
    .filter((x) => typeof x.a === "number" && typeof x.b === "number");
  const count = (test) => points.filter(test).length.toLocaleString("en");
  byId("difference").textContent =
    `It is higher there in ${count((x) => x.b > x.a)} classes, and lower in ${count((x) => x.b < x.a)}. ` +
    "The command pmg compare gives the intervals.";
  const spec = structuredClone(data.specs.side_by_side);
  // Accuracy is held out, whichever split the geometry comes from.
  const title = (x) => (measure === "accuracy" ? data.names_without_split[data.groups.indexOf(x)] : x.name);
  spec.encoding.x.title = title(own);
  spec.encoding.y.title = spec.layer[0].encoding.y.title = title(other);
  return draw(byId("side_by_side"), "side_by_side", { ...spec, title: measure }, points);
}

function showStatistics(correlations) {
  const head = ["measure", "#Pearson r", "#95% interval", "#p", "#p (Holm)", "#Spearman ρ"];
  head.push("#lowest, highest seed", "#partial r", "#classes", "#left out", "#decided by");
  const reliable = correlations.some((c) => c.reliability !== null);
  const lines = correlations.map((c) => {
    if (c.note) return line(cell(c.measure), Object.assign(cell(`No r: ${c.note}`, "soft"), { colSpan: 10 }));
    const floor = c.p_value < 1.5 * data.least_p ? "≤ " : ""; // no shuffle reached this r
    const seeds = c.seed_r_low === null ? "–" : `${signed(c.seed_r_low)}, ${signed(c.seed_r_high)}`;
    const cells = [signed(c.pearson_r), span(c.ci_low, c.ci_high), floor + c.p_value.toFixed(4), floor + c.p_holm.toFixed(4)];
    cells.push(signed(c.spearman_rho), seeds, signed(c.partial_r), c.n_classes, c.n_left_out);
    cells.push(c.decided_by ? [classLink(c.decided_by), ` (${signed(c.r_without)} without)`] : "–");
    return line(cell(c.measure), ...[...cells, ...(reliable ? [short(c.reliability)] : [])].map(number));
  });
  byId("statistics").replaceChildren(headings(...head, ...(reliable ? ["#reliability"] : [])), ...lines);
}

async function showScatters(group, correlations) {
  const byMeasure = new Map(correlations.map((c) => [c.measure, c]));
  const shown = data.scatters.filter(([name]) => byMeasure.get(name).shown);
  const figures = shown.map(() => make("figure", {}));
  byId("scatters").replaceChildren(...figures);
  for (const [i, [name, spec]] of shown.entries()) {
    await pause();
    if (!figures[i].isConnected) return; // another model has been chosen since
    const before = [make("strong", { className: "small" }, `${name}: r = ${signed(byMeasure.get(name).pearson_r)}`)];
    const after = [make("figcaption", {}, data.meanings[name])];
    await draw(figures[i], `scatter_${name}`, spec, toRows(group.points[name] ?? group.classes), { before, after });
  }
}

// The forecast is that of the model's last layer and epoch, whichever of those is chosen.
function takeGroup(group) {
  const model = best(data.models.filter((x) => sameModel(x, group)), (x) => agreement(x, group));
  const classes = (model ? toRows(model.classes) : []).map((x, i) => {
    const rivals = model.rivals[i];
    return { ...x, rivals, rival: rivals[0]?.[0] ?? null, rows: model.rows[i], rowCount: model.row_counts[i] };
  });
  const diagnosed = new Map(classes.map((x) => [x.class, x]));
  const rows = toRows(group.classes).map((x) => {
    const { risk = null, rival = null, estimate = null } = diagnosed.get(x.class) ?? {};
    return { ...x, risk, rival, estimate };
  });
  Object.assign(state, { group, model, diagnosed, rows });
}

async function showGroup(group, asked = new URLSearchParams()) {
  document.body.classList.remove("drawn");
  const weakest = state.diagnosed.keys().next().value; // which is shown unless another is chosen
  takeGroup(group);
  showChooser();
  showClassHeadings();
  const correlations = toRows(group.correlations);
  showStatistics(correlations);
  byId("of-group").textContent = data.groups.length > 1 ? `: ${group.name}` : "";
  const names = [asked.get("class"), state.chosen === weakest ? null : state.chosen];
  const first = byId("classes").tBodies[0].rows[0]?.ofClass ?? state.rows[0].class;
  const name = names.find((x) => state.rows.some((each) => each.class === x)) ?? first;
  state.chosen = name;
  const sides = byId("other") && showSideBySide(asked.get("other") ?? undefined);
  await Promise.all([...showWeakest(), sides, choose(name)]);
  document.body.classList.add("ready");
  for (const [name, spec] of Object.entries(data.overviews)) {
    await pause();
    if (!byId(name).firstChild) await draw(byId(name), name, spec);
  }
  await showScatters(group, correlations);
  if (state.group === group) document.body.classList.add("drawn");
}

offerTables({
  classes: () => {
    const names = columnsOfClasses(true);
    const reason = (x) => state.diagnosed.get(x.class)?.reason;
    return [[...names, "reason"], ...state.rows.map((x) => [...names.map((name) => x[name]), reason(x)])];
  },
});
byId("search").oninput = showClasses;
byId("search").onkeyup = ({ key }) => {
  if (key === "Enter") byId("classes").tBodies[0].rows[0]?.click();
};
byId("every-measure").onchange = showClassHeadings;
byId("classes").tBodies[0].onkeydown = moveInClasses;
byId("toast-go").onclick = () => goToClass();
if (byId("other")) {
  byId("other").onchange = () => {
    showSideBySide();
    remember();
  };
  byId("compared").onchange = ({ target }) => {
    state.compared = target.value;
    showSideBySide();
  };
}
const asked = new URLSearchParams(location.hash.slice(1));
const remembered = data.groups.find((x) => data.axes.every((axis) => x.axes[axis] === asked.get(axis)));
showGroup(remembered ?? data.groups.find((x) => x.lead), asked);
