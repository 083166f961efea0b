"use strict";
// Names come from users' files, so they only ever enter the page as text nodes.
(() => {
  const byId = (id) => document.getElementById(id);
  const data = JSON.parse(byId("data").textContent);
  const state = { rows: [], sort: "accuracy", ascending: true, chosen: null, views: [] };

  const draw = (node, spec) =>
    vegaEmbed(node, spec, { actions: false, renderer: "svg", config: data.config });
  const toRows = (columns) => {
    const names = Object.keys(columns);
    return columns[names[0]].map((_, i) => Object.fromEntries(names.map((n) => [n, columns[n][i]])));
  };
  const make = (tag, properties, ...children) => {
    const node = Object.assign(document.createElement(tag), properties);
    node.append(...children);
    return node;
  };
  const signed = (r) => (r === null ? "–" : (r < 0 ? "−" : "+") + Math.abs(r).toFixed(2));
  const span = (low, high) => (low === null ? "–" : `${signed(low)} to ${signed(high)}`);
  const short = (x) => (x === null ? "–" : String(Number(x.toPrecision(3))));
  const row = (tag, cells) =>
    make("tr", {}, ...cells.map((cell, i) => make(tag, { className: i ? "number" : "" }, cell)));

  function showStatistics(correlations) {
    const head = ["measure", "Pearson r", "95% interval", "p", "p (Holm)", "Spearman ρ"];
    head.push("r in single seeds", "partial r", "classes", "left out", "decided by");
    const lines = correlations.map((c) => {
      if (c.note) {
        const note = make("td", { colSpan: head.length - 1, className: "soft" }, `No r: ${c.note}`);
        return make("tr", {}, make("td", {}, c.measure), note);
      }
      const r = [signed(c.pearson_r), span(c.ci_low, c.ci_high), short(c.p_value), short(c.p_holm)];
      const decided = c.decided_by ? `${c.decided_by} (${signed(c.r_without)} without)` : "–";
      const more = [signed(c.spearman_rho), span(c.seed_r_low, c.seed_r_high), signed(c.partial_r)];
      return row("td", [c.measure, ...r, ...more, c.n_classes, c.n_left_out, decided]);
    });
    byId("statistics").replaceChildren(row("th", head), ...lines);
  }

  async function showScatters(correlations, points) {
    state.views.splice(0).forEach((view) => view.finalize());
    const found = new Map(correlations.map((c) => [c.measure, c]));
    const drawn = [];
    byId("scatters").replaceChildren();
    for (const [name, spec] of data.scatters.filter(([name]) => found.get(name).shown)) {
      const [c, plot] = [found.get(name), make("div", {})];
      const title = `${name}: r = ${signed(c.pearson_r)}`;
      const caption = make("figcaption", {}, data.meanings[name]);
      byId("scatters").append(make("figure", {}, make("strong", { className: "small" }, title), plot, caption));
      const values = name in points ? toRows(points[name]) : state.rows.map((each) => ({ ...each }));
      drawn.push([plot, { ...spec, data: { values } }]);
    }
    for (const [plot, spec] of drawn) {
      if (!plot.isConnected) return; // another model has been chosen since
      const { view } = await draw(plot, spec);
      view.addEventListener("click", (_, item) => item?.datum?.class && choose(item.datum.class, true));
      state.views.push(view);
      await new Promise((resume) => setTimeout(resume)); // lets the page respond in between
    }
  }

  function showClasses() {
    const names = ["class", "accuracy", ...data.scatters.map(([name]) => name)].filter((name) =>
      state.rows.some((each) => (each[name] ?? null) !== null),
    );
    const { sort, ascending } = state;
    const order = new Intl.Collator(undefined, { numeric: true }).compare;
    const compare = (a, b) => (sort === "class" ? order(a, b) : a - b) * (ascending ? 1 : -1);
    const wanted = byId("search").value.toLowerCase();
    const rows = state.rows
      .filter((each) => each.class.toLowerCase().includes(wanted))
      .sort((a, b) => (a[sort] === null) - (b[sort] === null) || compare(a[sort], b[sort]));

    const buttons = names.map((name) => {
      const onclick = () => {
        Object.assign(state, { sort: name, ascending: name !== sort || !ascending });
        showClasses();
      };
      return make("button", { onclick, title: data.meanings[name] ?? "" }, name);
    });
    const head = row("th", buttons);
    head.cells[names.indexOf(sort)]?.setAttribute("aria-sort", ascending ? "ascending" : "descending");
    byId("classes").tHead.replaceChildren(head);
    byId("classes").tBodies[0].replaceChildren(
      ...rows.map((each) => {
        const line = row("td", [each.class, ...names.slice(1).map((name) => short(each[name]))]);
        line.classList.toggle("chosen", each.class === state.chosen);
        return Object.assign(line, { onclick: () => choose(each.class) });
      }),
    );
    return rows;
  }

  function choose(name, reveal) {
    state.chosen = name;
    for (const line of byId("classes").tBodies[0].rows) {
      const chosen = line.classList.toggle("chosen", line.cells[0].textContent === name);
      if (chosen && reveal) line.scrollIntoView({ block: "center" });
    }
    if (data.diagrams) showDiagram(name);
  }

  let steps;
  function showDiagram(name) {
    const all = data.diagrams;
    steps ??= new DataView(Uint8Array.from(atob(all.steps), (c) => c.charCodeAt(0)).buffer);
    const [label, group] = [all.labels.indexOf(name), byId("group").selectedIndex];
    const [bars, diameters] = [[], []];
    all.label.forEach((each, cell) => {
      if (each !== label || all.group[cell] !== group) return;
      diameters.push(all.diameter[cell]);
      const length = (at) => (steps.getUint16(2 * at, true) / all.per_diameter) * all.diameter[cell];
      for (let i = all.ends[cell - 1] ?? 0; i < all.ends[cell]; i++) {
        bars.push({ seed: all.seed[cell], birth: length(2 * i), death: length(2 * i + 1) });
      }
    });
    byId("chosen").textContent = bars.length ? name : `${name}: no loops`;
    const diameter = diameters.reduce((a, b) => a + b, 0) / (diameters.length || 1);
    const end = 1.05 * bars.reduce((most, bar) => Math.max(most, bar.death), 0) || 1;
    const first = bars.reduce((least, bar) => Math.min(least, bar.birth), end);
    const start = Math.max(0, first - 0.1 * end);
    const params = [{ name: "start", value: start }, { name: "end", value: end }];
    const lines = Object.entries({ diagonal: 0, ...data.taus }).flatMap(([line, tau]) =>
      [start, end].map((birth) => ({ line, birth, death: birth + tau * diameter })),
    );
    draw(byId("diagram"), { ...data.diagram, params, datasets: { bars, lines } });
  }

  async function showGroup() {
    const group = data.groups[byId("group").selectedIndex];
    const correlations = toRows(group.correlations);
    state.rows = toRows(group.classes);
    showStatistics(correlations);
    const rows = showClasses();
    const stays = state.rows.some((each) => each.class === state.chosen);
    choose(stays ? state.chosen : (rows[0] ?? state.rows[0]).class);
    await showScatters(correlations, group.points);
  }

  byId("group").selectedIndex = data.start;
  byId("group").onchange = showGroup;
  byId("search").oninput = showClasses;
  Promise.all(Object.entries(data.overviews).map(([name, spec]) => draw(byId(name), spec)))
    .then(showGroup)
    .then(() => document.body.classList.add("ready"));
})();
