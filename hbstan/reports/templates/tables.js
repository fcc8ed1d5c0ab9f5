// Sort a table by the heading that is clicked, and keep the rows that match its search box.
const collator = new Intl.Collator(undefined, { numeric: true });

function sortKey(cell) {
  const text = cell.textContent;
  // An interval sorts by its lower end.
  const number = Number(text.split(" to ")[0].replaceAll(",", "").replace(/^(-?)inf$/, "$1Infinity"));
  return { text, number };
}

function compare(a, b) {
  return a.number - b.number || collator.compare(a.text, b.text);
}

for (const section of document.querySelectorAll(".table")) {
  const body = section.querySelector("tbody");
  const headings = [...section.querySelectorAll("thead th")];

  headings.forEach((heading, column) => {
    heading.addEventListener("click", () => {
      const sign = heading.ariaSort === "ascending" ? -1 : 1;
      for (const other of headings) other.ariaSort = null;
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
      const keyed = [...body.rows].map((row) => ({ row, ...sortKey(row.cells[column]) }));
      // Blank cells go last either way.
      keyed.sort((a, b) => !a.text - !b.text || sign * compare(a, b));
      body.replaceChildren(...keyed.map(({ row }) => row));
    });
  });

  section.querySelector("input")?.addEventListener("input", (event) => {
    const wanted = event.target.value.trim().toLowerCase();
    const rows = [...body.rows];
    for (const row of rows) {
      row.hidden = ![...row.cells].some((cell) => cell.textContent.toLowerCase().includes(wanted));
    }
    const shown = rows.filter((row) => !row.hidden).length;
    section.querySelector("output").value = `${shown.toLocaleString("en")} of ${rows.length.toLocaleString("en")} rows`;
  });
}
