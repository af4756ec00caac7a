// Turns the server's data into the page's text and elements. All text is set as text.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function label(id, text, key) {
  if ($(id).firstChild?.data !== `${text} `) $(id).replaceChildren(`${text} `, element("kbd", {}, key));
}

export const several = (count, thing) => `${count} ${thing}${count === 1 ? "" : "s"}`;

export function clock(seconds, decimals = 0) {
  const text = new Date(Math.round(seconds * 1000)).toISOString().slice(11, decimals ? 20 + decimals : 19);
  return text.replace(/^00:0?|^0/, "");
}

export function verdictText({ state, polyp }) {
  if (state === "merged") return `Same as polyp ${polyp}`;
  return polyp ? `Polyp ${polyp}` : state === "rejected" ? "Rejected" : "To judge";
}

export function itemText(item) {
  if (item.kind === "missed") return "missed";
  if (item.kind === "earlier") return "earlier run";
  return `${item.label === "polyp" ? "score" : item.label} ${item.score.toFixed(2)}`;
}

export function showStudy({ name, recordings }) {
  const sum = (field) => recordings.reduce((total, each) => total + (each[field] ?? 0), 0);
  const known = recordings.every((each) => !each.pending);
  $("title").textContent = name;
  $("totals").textContent = [
    several(recordings.length, "recording"),
    known ? `${sum("unjudged")} of ${several(sum("sightings"), "sighting")} to judge` : "counting…",
    known && several(sum("polyps"), "confirmed polyp"),
  ].filter(Boolean).join(" · ");
  $("resume").hidden = !sum("unjudged");
  const focused = document.activeElement.hash;
  $("recordings").replaceChildren(...recordings.map((row, number) => {
    const count = (value) => (row.pending ? "…" : value ?? "–");
    const cells = [
      row.opens ? element("a", { href: `#${number}` }, row.name) : row.name,
      row.duration_s == null ? "–" : clock(row.duration_s),
      count(row.sightings),
      count(row.unjudged),
      count(row.polyps),
      row.caecum_s == null ? "–" : clock(row.caecum_s),
      row.attention,
    ].map((content) => element("td", {}, content));
    cells[3].className = row.unjudged ? "unjudged" : "";
    return element("tr", {}, ...cells);
  }));
  if (focused) document.querySelector(`a[href="${focused}"]`)?.focus({ preventScroll: true });
}

export function showVerdicts(recording, { select, merge, closeUpUrl }) {
  const { items, polyps, marks, times, stills, unjudged, withdrawal_s } = recording;
  const place = (item) => (stills ? item.file : clock(times[item.first] ?? item.time_s, 1));
  const total = items.filter((item) => item.kind === "sighting").length;
  $("progress").textContent = !total ? "No sightings" : unjudged
    ? `${unjudged} of ${several(total, "sighting")} to judge` : `${several(total, "sighting")}, all judged`;
  $("items").replaceChildren(...items.map((item) => element("li", {}, element(
    "button",
    { id: item.id, className: item.state, tabIndex: -1, onclick: () => select(item) },
    element("span", {}, place(item)),
    element("span", { className: "faint" }, itemText(item)),
    element("b", {}, verdictText(item)),
    item.note && element("small", {}, item.note),
  ))));

  const pictures = new Map([...$("polyps").querySelectorAll("img")].map((img) => [img.getAttribute("src"), img]));
  $("confirmed").textContent = several(polyps.length, "confirmed polyp");
  $("polyps").replaceChildren(...polyps.map((_, position) => {
    const number = position + 1;
    const own = items.filter((item) => item.polyp === number);
    const src = own[0]?.best == null ? null : closeUpUrl(own[0]);
    const title = `Merge with polyp ${number}`;
    return element(
      "button",
      { title, ariaLabel: title, onclick: () => merge(number) },
      src ? pictures.get(src) ?? element("img", { src, alt: "" }) : "",
      element("b", {}, `${number}`),
      own.length && !stills ? ` · ${place(own[0])}` : "",
    );
  }));

  const withdrawal = withdrawal_s === null ? "mark the exit after it to get the withdrawal time"
    : `withdrawal ${clock(withdrawal_s)}`;
  $("withdrawal").textContent = marks.caecum
    ? `Caecum at ${clock(marks.caecum.time_s)} · ${withdrawal}` : "Mark the caecum to get the withdrawal time.";

  const span = (tag, first, last, properties) => {
    const made = element(tag, properties);
    const percent = (count) => `${(100 * count) / Math.max(1, times.length - 1)}%`;
    Object.assign(made.style, { left: percent(first), width: percent(last - first) });
    return made;
  };
  const exit = marks.exit || withdrawal_s === null ? null : times.findLastIndex((time) => time <= marks.caecum.time_s + withdrawal_s);
  $("ticks").replaceChildren(
    ...recording.not_inside.map(([first, last]) => span("i", first, last, { className: "outside" })),
    ...items.filter((item) => item.first !== null)
      .map((item) => span("i", item.first, item.last, { id: `tick-${item.id}`, className: item.state })),
    exit === null ? "" : span("b", exit, exit, { className: "automatic" }),
    ...Object.entries(marks).filter(([, mark]) => mark)
      .map(([kind, { index }]) => span("b", index, index, { textContent: kind[0].toUpperCase() })),
  );
}
