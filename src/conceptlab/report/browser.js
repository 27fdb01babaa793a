// The concept browser. Users' text only ever becomes text nodes.
function startBrowser({ models, sets, total, logProbs, unsampledMembers, sentenceWords }) {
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

  function createRow(set, [trained, variant], model) {
    const [first, second] = [trained, variant].map((text) => createElement("span", [text], { className: "name" }));
    const name = createElement("th", [createElement("span", trained === variant ? [second] : [first, " / ", second])], { scope: "row" });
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

  function createRows(set) {
    return models.map((model, index) => [model, index])
      .filter(([[trained]]) => !domain.value || trained === domain.value || trained === "base")
      .map(([model, index]) => createRow(set, model, index));
  }

  function createCard(set) {
    const headers = [...set.members, "Sum of p"].map((text) => createElement("th", [text], { className: "number" }));
    const head = createElement("thead", [createElement("tr", [createElement("th", ["Model"]), ...headers])]);
    const table = createElement("table", [head, createElement("tbody", createRows(set))]);
    const region = createElement("div", [table], { className: "scroll", tabIndex: 0 });
    const card = createElement("article", [
      createElement("p", [set.before, createElement("mark", [set.members[0]]), set.after]),
      createElement("p", [`${set.domain}, sets from ${set.source}`], { className: "caption" }),
      createElement("div", [region]),
    ]);
    addScrollHints(region);
    return card;
  }

  // The target itself first, then substitutes, then words that only begin like the query.
  function rankMatch(set, query) {
    const members = set.members.map((member) => member.toLowerCase());
    if (members[0] === query) return 3;
    if (members.includes(query)) return 2;
    return Number(members.some((member) => member.startsWith(query)));
  }

  function getQuery() {
    return word.value.trim().toLowerCase();
  }

  // Returns why no set has the query as a member, or "" if one has.
  function explainAbsence(query) {
    if (!query || matches.some((set) => rankMatch(set, query) > 1)) return "";
    if (unsampledMembers.includes(query)) return `“${query}” is only in sets that the sample omits. `;
    if (sentenceWords.includes(query)) {
      return `“${query}” is in a test sentence, but in no set: it is neither a scored target nor a substitute. `;
    }
    return `No set has “${query}”. Only the test sentences and their sets are searched. `;
  }

  function describeMatches() {
    const among = sets.length < total ? ` in a sample of ${sets.length} of the ${total}` : "";
    const absence = explainAbsence(getQuery());
    const found = absence ? "sets with a word that begins so" : "sets found";
    return absence + (matches.length ? `Showing ${list.children.length} of ${matches.length} ${found}${among}.` : `No set found${among}.`);
  }

  // Back restores the state of its history entry.
  function saveState() {
    history.replaceState({ word: word.value, domain: domain.value, cardCount: list.children.length }, "");
  }

  function appendCards(size) {
    list.append(...matches.slice(list.children.length, list.children.length + size).map(createCard));
    count.textContent = describeMatches();
    more.hidden = list.children.length === matches.length;
    saveState();
  }

  function search(cardCount) {
    const query = getQuery();
    matches = sets.map((set) => [query ? rankMatch(set, query) : set.members.length - 1, set])
      .filter(([rank]) => rank > 0)
      .sort(([a], [b]) => b - a)
      .map(([, set]) => set);
    list.replaceChildren();
    appendCards(cardCount ?? (query ? PAGE_SIZE : 1));
  }

  word.addEventListener("input", () => search());
  domain.addEventListener("change", () => {
    list.querySelectorAll("tbody").forEach((body, index) => body.replaceChildren(...createRows(matches[index])));
    list.querySelectorAll(".scroll").forEach(markOverflow);
    saveState();
  });
  more.addEventListener("click", () => appendCards(PAGE_SIZE));
  addEventListener("hashchange", saveState);
  if (history.state) [word.value, domain.value] = [history.state.word, history.state.domain];
  search(history.state?.cardCount);
}

const browserData = document.getElementById("browser-data");
if (browserData) startBrowser(JSON.parse(browserData.textContent));
