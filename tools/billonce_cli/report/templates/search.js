// Search covers all rows, but only PAGE_SIZE are rendered at a time, to keep the page responsive.
const PAGE_SIZE = 50;
const byId = (id) => document.getElementById(id);
const entries = new Map(JSON.parse(byId("entries").textContent));
const rows = JSON.parse(byId("exception-rows").textContent).map(
  ([customer, kind, amount, what, id, otherIds, commands, needsPerson, isException, isBill]) => ({
    ...{ customer, kind, amount, what, commands, needsPerson, isException, isBill },
    ids: `${id} ${otherIds}`.trim(),
    entries: (isBill && entries.get(customer)) || [],
  }),
);
let matches = [];

// NFKD normalization does not decompose these letters.
const LETTERS = { ø: "o", ł: "l", đ: "d", ı: "i", ß: "ss", æ: "ae", œ: "oe" };
const normalizeText = (text) =>
  text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replace(/[^ -~]/g, (c) => LETTERS[c] ?? c);

function appendElement(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

function renderRow(row, isOpen) {
  const line = byId("rows").insertRow();
  appendElement(line, "td", row.customer);
  appendElement(line, "td", row.kind, "kind");
  appendElement(line, "td", row.amount, "figure");
  const what = appendElement(line, "td", row.what);
  appendElement(line, "td", row.ids.replaceAll(" ", "\n"), "ids");
  for (const command of row.commands) appendElement(what, "code", command, "command");
  if (!row.entries.length) return;
  const details = appendElement(what, "details");
  details.open = isOpen;
  appendElement(details, "summary", "Lines and payments");
  for (const [name, remark, amount] of row.entries) {
    const entry = appendElement(details, "div", "", "entry");
    appendElement(entry, "span", name);
    appendElement(entry, "span", remark, "quiet");
    appendElement(entry, "span", amount, "figure");
  }
}

function renderRowsUpTo(count, isOpen = matches.length <= 3) {
  const body = byId("rows");
  for (const row of matches.slice(body.rows.length, count)) renderRow(row, isOpen);
  const [drawn, found] = [body.rows.length, matches.length].map((n) => n.toLocaleString("en"));
  const none = byId("filter").textContent ? "Nothing matches." : "None.";
  byId("shown").textContent = matches.length ? `Showing ${drawn} of ${found}.` : none;
  byId("more").hidden = body.rows.length === matches.length;
}

function isOfKind(row, kind, isSearch) {
  if (kind === "person") return row.needsPerson;
  if (kind === "bills") return row.isBill;
  return kind ? row.isException && row.kind === kind : isSearch || row.isException;
}

function getSearchText(row) {
  const remarks = row.entries.map(([, remark]) => remark);
  return normalizeText([row.customer, row.kind, row.amount, row.what, row.ids, ...remarks].join(" "));
}

function applyFilter() {
  const [search, kind] = [byId("search").value.trim(), byId("kind").value];
  const words = search ? normalizeText(search).split(/\s+/) : [];
  const hasWords = (row) => words.every((word) => (row.text ??= getSearchText(row)).includes(word));
  matches = rows.filter((row) => isOfKind(row, kind, words.length > 0) && hasWords(row));
  const chosen = [kind && byId("kind").selectedOptions[0].text, search && `“${search}”`].filter(Boolean);
  byId("filter").textContent = chosen.length ? `Filtered by: ${chosen.join(", ")}` : "";
  byId("rows").replaceChildren();
  renderRowsUpTo(PAGE_SIZE);
}

// The URL fragment stores the filter, so back navigation, reloads and links restore it.
function readFilterFromUrl() {
  const saved = new URLSearchParams(location.hash.slice(1));
  for (const id of ["search", "kind"]) byId(id).value = saved.get(id) ?? "";
  applyFilter();
}

function writeFilterToUrl() {
  applyFilter();
  const saved = new URLSearchParams({ search: byId("search").value, kind: byId("kind").value });
  history.replaceState(null, "", `#${saved}`);
}

byId("search").addEventListener("input", writeFilterToUrl);
byId("kind").addEventListener("change", writeFilterToUrl);
byId("more").addEventListener("click", () => renderRowsUpTo(byId("rows").rows.length + PAGE_SIZE));
byId("see-all")?.addEventListener("click", () => byId("exceptions").scrollIntoView());
addEventListener("hashchange", readFilterFromUrl);
addEventListener("beforeprint", () => {
  byId("rows").replaceChildren();
  renderRowsUpTo(matches.length, true);
});
addEventListener("afterprint", applyFilter);
readFilterFromUrl();
