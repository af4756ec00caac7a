// A table sorts by the column whose heading is pressed, and a card's pictures enlarge.
const order = new Intl.Collator(undefined, { numeric: true });

for (const heading of document.querySelectorAll(".sortable th")) {
  heading.querySelector("button").onclick = () => {
    const table = heading.closest("table");
    const numeric = heading.matches(".number");
    const before = heading.ariaSort;
    const descending = before ? before === "ascending" : numeric;
    for (const other of table.querySelectorAll("th")) other.ariaSort = null;
    heading.ariaSort = descending ? "descending" : "ascending";
    const value = (row) => {
      const cell = row.cells[heading.cellIndex];
      return cell.dataset.value ?? cell.textContent.trim();
    };
    const rows = [...table.tBodies[0].rows].sort((first, second) => {
      const [a, b] = [value(first), value(second)];
      if (a === "" || b === "") return (a === "") - (b === "");
      return (descending ? -1 : 1) * (numeric ? a - b : order.compare(a, b));
    });
    table.tBodies[0].append(...rows);
  };
}

const dialog = document.querySelector("dialog");
if (dialog) {
  let pictures = [];
  let position = 0;
  const step = (by) => {
    position = (position + by + pictures.length) % pictures.length;
    const { src, alt } = pictures[position];
    Object.assign(dialog.querySelector("img"), { src, alt });
    dialog.querySelector("output").value = alt;
  };
  for (const button of document.querySelectorAll(".enlarge")) {
    button.onclick = () => {
      pictures = [...button.parentElement.querySelectorAll("img")];
      position = pictures.indexOf(button.querySelector("img"));
      step(0);
      dialog.showModal();
    };
  }
  dialog.onclick = ({ target }) => {
    if (target.dataset.step) step(Number(target.dataset.step));
    else if (target.matches("img")) dialog.close();
  };
  dialog.onkeydown = ({ key }) => step({ ArrowLeft: -1, ArrowRight: 1 }[key] ?? 0);
}
