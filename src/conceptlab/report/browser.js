// The concept browser. Users' text only ever becomes text nodes.
function startBrowser({ models, sets, total, logProbs }) {
  const PAGE_SIZE = 12;
  const [word, domain, count, list, more] = ["word", "domain", "count", "sets", "more"]
    .map((name) => document.getElementById(`browser-${name}`));
  const bytes = atob(logProbs);
  let matches = [];

  function getLogProb(member, model) {
    const start = 4 * (member * models.length + model);
    const value = Uint8Array.from(bytes.slice(start, start + 4), (byte) => byte.charCodeAt(0));
    return new DataView(value.buffer).getFloat32(0, true);
  }

  function createElement(tag, children, properties = {}) {
    const node = Object.assign(document.createElement(tag), properties);
    node.append(...children);
    return node;
  }

  function createRow(set, [trained, variant], model) {
    const label = trained === variant ? variant : `${trained} / ${variant}`;
    const name = createElement("th", [createElement("span", [label])], { scope: "row" });
    const probabilities = set.members.map((_, index) => Math.exp(getLogProb(set.offset + index, model)));
    const sum = probabilities.reduce((a, b) => a + b);
    if (Number.isNaN(sum)) return createElement("tr", [name, createElement("td", ["–"])]);
    const cells = probabilities.map((probability) => {
      const percent = (100 * probability) / sum;
      const cell = createElement("td", [`${percent.toFixed(2)}%`], { className: "number" });
      cell.style.background = `linear-gradient(to left, #cfe2f6 ${percent}%, transparent 0)`;
      return cell;
    });
    return createElement("tr", [name, ...cells, createElement("td", [sum.toPrecision(4)], { className: "number" })]);
  }

  function createCard(set) {
    const headers = [...set.members, "Sum of p"].map((text) => createElement("th", [text], { className: "number" }));
    const rows = models.map((model, index) => [model, index])
      .filter(([[trained]]) => !domain.value || trained === domain.value || trained === "base")
      .map(([model, index]) => createRow(set, model, index));
    const head = createElement("thead", [createElement("tr", [createElement("th", ["Model"]), ...headers])]);
    const table = createElement("table", [head, createElement("tbody", rows)]);
    const region = createElement("div", [table], { className: "scroll", tabIndex: 0 });
    overflowObserver.observe(region);
    return createElement("article", [
      createElement("p", [set.before, createElement("mark", [set.members[0]]), set.after]),
      createElement("p", [`${set.domain}, sets from ${set.source}`], { className: "caption" }),
      createElement("p", ["This table scrolls sideways →"], { className: "hint" }),
      region,
    ]);
  }

  // The target itself first, then substitutes, then words that only begin like the query.
  function rankMatch(set, query) {
    const members = set.members.map((member) => member.toLowerCase());
    if (members[0] === query) return 3;
    if (members.includes(query)) return 2;
    return Number(members.some((member) => member.startsWith(query)));
  }

  function appendCards(size) {
    list.append(...matches.slice(list.children.length, list.children.length + size).map(createCard));
    const among = sets.length < total ? ` in a sample of ${sets.length} of the ${total}` : "";
    count.textContent = matches.length
      ? `Showing ${list.children.length} of ${matches.length} sets found${among}.`
      : `No set found${among}. Only the test sentences are searched.`;
    more.hidden = list.children.length === matches.length;
  }

  function search() {
    const query = word.value.trim().toLowerCase();
    matches = sets.map((set) => [query ? rankMatch(set, query) : set.members.length - 1, set])
      .filter(([rank]) => rank > 0)
      .sort(([a], [b]) => b - a)
      .map(([, set]) => set);
    list.replaceChildren();
    appendCards(query ? PAGE_SIZE : 1);
  }

  word.addEventListener("input", search);
  domain.addEventListener("change", search);
  more.addEventListener("click", () => appendCards(PAGE_SIZE));
  // After Back, a browser restores the controls without an event of their own.
  addEventListener("pageshow", () => setTimeout(search));
  search();
}

const browserData = document.getElementById("browser-data");
if (browserData) startBrowser(JSON.parse(browserData.textContent));
