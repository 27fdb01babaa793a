// Marks the tables that scroll, and prepares every section for printing.
function createElement(tag, children, properties = {}) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function markOverflow(region) {
  const { classList } = region.parentElement;
  classList.toggle("overflows", region.scrollWidth > region.clientWidth + 3);
  classList.toggle("long", region.scrollHeight > region.clientHeight + 3);
  classList.toggle("continues", region.scrollHeight > region.scrollTop + region.clientHeight + 3);
  const rowCount = region.querySelector("tbody").rows.length;
  region.nextElementSibling.textContent = `This table goes on ↓ Show all ${rowCount} rows`;
}

const overflowObserver = new ResizeObserver((entries) => entries.forEach(({ target }) => markOverflow(target)));

// `region` is a `.scroll` element, and the only child of its parent.
function addScrollHints(region) {
  const expand = createElement("button", [], { className: "expand", type: "button" });
  expand.addEventListener("click", () => {
    region.classList.add("expanded");
    region.focus({ preventScroll: true });
  });
  region.before(createElement("p", ["This table scrolls sideways →"], { className: "hint" }));
  region.after(expand);
  region.addEventListener("scroll", () => markOverflow(region));
  overflowObserver.observe(region);
}
document.querySelectorAll(".scroll").forEach(addScrollHints);

// The print style scales a table's font by its narrowest width, so that no word has to break.
function measureTables() {
  const tables = [...document.querySelectorAll(".scroll table, #summary")];
  document.body.classList.add("measuring");
  const widths = tables.map((table) => table.offsetWidth / parseFloat(getComputedStyle(table).fontSize));
  document.body.classList.remove("measuring");
  tables.forEach((table, index) => table.style.setProperty("--width-in-em", widths[index] || 1));
}

addEventListener("beforeprint", () => {
  const closed = document.querySelectorAll("details:not([open])");
  closed.forEach((section) => (section.open = true));
  measureTables();
  addEventListener("afterprint", () => closed.forEach((section) => (section.open = false)), { once: true });
});
