// What both pages use. Names come from users' files, so they only ever enter a page as text nodes.
const byId = (id) => document.getElementById(id);

function make(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const link = (text, onclick, more) => make("button", { className: "link", onclick, ...more }, text);

function save(name, content, type) {
  const href = URL.createObjectURL(new Blob([content], { type }));
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// A leading apostrophe keeps a spreadsheet from running text such as =1+1.
function toCsv(rows) {
  const cell = (value) => {
    const text = String(value ?? "").replace(/^–$/, "").replace(/^−(?=[\d.]+$)/, "-");
    const risky = /^(\s*[=+\-@]|[\t\r])/.test(text) && !/^[+-]\d+(\.\d+)?(e[+-]?\d+)?$/.test(text);
    return `"${((risky ? "'" : "") + text).replaceAll('"', '""')}"`;
  };
  return "\ufeff" + rows.map((row) => row.map(cell).join(",") + "\n").join("");
}

// Each table gets a button. `whole` has, by a table's id, a function that gives more than it shows.
function offerTables(whole = {}) {
  for (const table of document.querySelectorAll("table[id]")) {
    const shown = () => [...table.rows].map((row) => [...row.cells].map((x) => x.textContent.trim()));
    const download = () => save(`${table.id}.csv`, toCsv((whole[table.id] ?? shown)()), "text/csv");
    const button = link("Download as CSV", download, { id: `save-${table.id}` });
    (table.closest(".wide, .scroll") ?? table).after(make("div", { className: "saving" }, button));
  }
}
