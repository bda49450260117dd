"use strict";

const collator = new Intl.Collator(undefined, { numeric: true });

function sortBy(heading) {
  const numeric = heading.classList.contains("number");
  const current = heading.getAttribute("aria-sort");
  const descending = current === "none" ? numeric : current === "ascending";
  for (const other of heading.parentElement.children) {
    other.setAttribute("aria-sort", "none");
  }
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");

  const key = (row) => row.cells[heading.cellIndex].dataset.key;
  const order = (a, b) => (numeric ? key(a) - key(b) : collator.compare(key(a), key(b)));
  const body = heading.closest("table").tBodies[0];
  const rows = [...body.rows].sort((a, b) => (descending ? order(b, a) : order(a, b)));
  body.append(...rows);
}

for (const heading of document.querySelectorAll("th[aria-sort]")) {
  heading.addEventListener("click", () => sortBy(heading));
}
