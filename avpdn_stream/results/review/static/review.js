// What the keys, buttons and touches do. A verdict shows only once the server has saved it.

import { Player } from "./player.js";
import { $, clock, itemText, label, several, showStudy, showVerdicts, verdictText } from "./show.js";

const LEAD_S = 0.4; // A loop begins this long before its sighting, and ends this long after it.
const REACH_S = 2; // The loop of a long sighting stays this close to its best frame.
const REST_MS = 300; // A double click must not judge the next sighting too.
const SPEEDS = [1, 2, 4, 8, 0.25, 0.5];
const COLOURS = { unjudged: "#ffd84d", accepted: "#58d68d", merged: "#6cb8ff", rejected: "#c8cdd3" };
const KEYS = {
  a: "accept", r: "reject", m: "merge", n: "note", u: "undo", Delete: "clear", Backspace: "clear",
  ArrowUp: "previous", ArrowDown: "next", ArrowLeft: "back", ArrowRight: "forward", " ": "play",
  Home: "start", End: "end", w: "whole", s: "speed", z: "zoom", b: "boxes", x: "missed",
  c: "caecum", e: "exit", Enter: "resume", Escape: "study", "?": "help",
  PageUp: "previousRecording", PageDown: "nextRecording",
};
const REPEATING = ["previous", "next", "back", "forward"]; // A key that is held gives no verdicts.

let study, recording, player, reviewer;
let current = null; // The selected item.
let seen = false; // Its box has been on the screen.
let draft = null; // The box of a missed polyp, while it is being placed.
let [saving, resting] = [false, false];
let [zoomed, boxesShown] = [false, true];
const changes = []; // The latest is undone first.

async function call(path, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const reply = await fetch(path, options).catch(() => {
    throw new Error("the review command is not running");
  });
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

function complain(text) {
  $("error").hidden = !text;
  $("error").firstChild.textContent = text ?? "";
}

function ask(question, value, { required = false, maxLength }) {
  $("question").textContent = question;
  Object.assign($("answer"), { value, required, maxLength });
  $("ask").returnValue = "";
  $("ask").showModal();
  return new Promise((resolve) => {
    $("ask").onclose = () => resolve($("ask").returnValue ? $("answer").value.trim() : null);
  });
}

function setReviewer(name) {
  reviewer = name || reviewer;
  $("reviewer").textContent = reviewer || "Your name";
  if (reviewer) sessionStorage.setItem(`reviewer ${study.session}`, reviewer);
}

const url = (path, query, of = recording) =>
  `recordings/${of.number}/${path}?${new URLSearchParams({ version: of.version, ...query })}`;

// Opens what the address names: a recording by its number, or else the study.
async function route(itemId) {
  const hash = location.hash;
  player?.close();
  recording = player = current = draft = null;
  $("study").hidden = $("recording").hidden = true;
  document.body.className = "";
  $("saved").textContent = "";
  complain(null);
  try {
    if (!study || !hash.slice(1)) study = await call("study");
    setReviewer(reviewer ?? sessionStorage.getItem(`reviewer ${study.session}`) ?? study.reviewer);
    if (hash !== location.hash) return;
    const alone = study.recordings.length === 1 && study.recordings[0].opens;
    document.querySelectorAll("header .in-recording").forEach((button) => (button.hidden = alone));
    await (hash.slice(1) || alone ? openRecording(Number(hash.slice(1)), hash, itemId) : openStudy(hash));
  } catch (error) {
    document.body.classList.toggle("open", Boolean(hash.slice(1)));
    complain(`This cannot be opened: ${error.message}`);
  }
}

async function openStudy(hash) {
  $("study").hidden = false;
  const { recordings } = study;
  showStudy(study);
  for (const [number, row] of recordings.entries()) {
    if (!row.pending) continue;
    recordings[number] = await call(`recordings/${number}/row`);
    if (hash !== location.hash) return;
    showStudy(study);
  }
}

async function openRecording(number, hash, itemId) {
  $("title").textContent = "Opening…";
  const opened = await call(`recordings/${number}`);
  if (hash !== location.hash) return;
  player?.close();
  recording = { ...opened, number };
  $("title").textContent = recording.name;
  $("recording").hidden = false;
  document.body.className = recording.stills ? "open stills" : "open";
  const aside = recording.set_aside && `${several(recording.set_aside, "verdict")} on a different recording: kept, but not used`;
  $("attention").textContent = [recording.attention, aside].filter(Boolean).join("; ");
  $("attention").hidden = !$("attention").textContent;
  player = new Player($("picture"), recording, (index) => url(`frames/${index}`), { boxes, change: showFrame });
  $("position").max = player.last;
  showAll();
  select(recording.items.find((item) => item.id === itemId) ?? nextUnjudged() ?? recording.items[0]);
}

function showAll() {
  const closeUpUrl = (item) => url(`frames/${item.best}`, { around: item.xyxy.join() });
  showVerdicts(recording, { select, merge, closeUpUrl });
  Object.assign(study.recordings[recording.number], { unjudged: recording.unjudged, pending: false });
  $("onward").hidden = recording.unjudged > 0 || study.recordings.length === 1;
  label("onward", nextToJudge() < 0 ? "Back to the study" : "Next recording", "Enter");
}

function loopOf(item) {
  if (item?.first == null) return null;
  if (recording.stills) return [item.best, item.best];
  const [first, best, last] = [item.first, item.best, item.last].map((index) => recording.times[index]);
  const start = Math.max(first, Math.min(best - REACH_S, last - 2 * REACH_S));
  const end = Math.min(last, start + 2 * REACH_S);
  return [player.indexAt(start - LEAD_S), player.indexAt(end + LEAD_S)];
}

function nextUnjudged() {
  const after = recording.items.indexOf(current) + 1;
  const inTurn = [...recording.items.slice(after), ...recording.items.slice(0, after)];
  return inTurn.find((item) => item.kind === "sighting" && item.state === "unjudged");
}

function nextToJudge() {
  const after = recording ? recording.number + 1 : 0;
  const numbers = study.recordings.map((_, step) => (after + step) % study.recordings.length);
  return numbers.find((number) => study.recordings[number].unjudged > 0 || study.recordings[number].pending) ?? -1;
}

function highlight(item) {
  for (const [each, on] of [[current, false], [item, true]]) {
    $(each?.id)?.setAttribute("aria-current", on);
    $(`tick-${each?.id}`)?.classList.toggle("current", on);
  }
  if (item !== current) $(item?.id)?.scrollIntoView({ block: "center" });
  current = item ?? null;
}

// The loop first plays from where the box appears, so that the doctor sees it at once.
function select(item) {
  highlight(item);
  [seen, draft] = [item?.first === null, null];
  Object.assign(player, { loop: loopOf(item), upcoming: loopOf(nextUnjudged()), speed: 1 });
  if (player.upcoming) player.upcoming[0] = Math.max(player.upcoming[0], nextUnjudged().first);
  if (!player.loop) return player.go(item ? player.index : 0, false);
  player.go(Math.max(player.loop[0], item.first), !recording.stills && item.kind !== "missed");
}

// The boxes on a frame, each with its item. A loop has only its own.
function itemsOn(frame) {
  const found = frame.boxes.map(([id, ...xyxy]) => [recording.items.find((item) => item.id === id), xyxy]);
  for (const item of recording.items) {
    if (!item.track || item.first === null || frame.index < item.first || frame.index > item.last) continue;
    found.push([item, item.track.findLast(([index]) => index <= frame.index).slice(1)]);
  }
  return found.filter(([item]) => item === current || !player.loop || draft);
}

function boxes(frame) {
  const found = boxesShown ? itemsOn(frame) : [];
  const drawn = found.map(([item, xyxy]) => ({
    xyxy,
    colour: COLOURS[item.state],
    dashed: item.state === "rejected",
    text: verdictText(item) + (found.length > 1 && item === current && !draft ? " (selected)" : ""),
  }));
  return draft ? [...drawn, { xyxy: draft, colour: "#fff", dashed: true, text: "Missed polyp" }] : drawn;
}

function showFrame() {
  if (!player) return;
  const { shown, index, loop, failure } = player;
  const ready = shown?.index === index;
  const visible = ready ? itemsOn(shown) : [];
  if (!loop && !draft && visible.length && !visible.some(([item]) => item === current)) {
    highlight(visible[0][0]); // The keys act on the sighting that is in view.
  }
  const own = visible.find(([item]) => item === current);
  if (ready && current?.first !== null) seen = Boolean(own) || (seen && Boolean(loop));
  player.focus = zoomed && !draft && loop ? own?.[1] ?? player.focus ?? current.xyxy : null;
  player.draw();

  const absent = current?.first === null && "This run did not examine the frame of that verdict.";
  const waiting = !ready && !player.playing ? !shown : !shown || (loop && (shown.index < loop[0] || shown.index > loop[1]));
  $("curtain").textContent = absent || (failure ? `No picture: ${failure}` : "Loading…");
  $("curtain").hidden = !(absent || failure || waiting);
  $("stage").dataset.frame = ready ? shown.frame : "";
  $("position").value = index;
  $("clock").value = recording.stills ? `${shown?.file ?? ""} · ${index + 1} of ${player.last + 1}`
    : `${clock(recording.times[index] ?? 0, 2)} / ${clock(recording.times.at(-1) ?? 0)}${ready ? ` · frame ${shown.frame}` : ""}`;
  const about = current && (loop || own) ? current : null;
  const lasts = about?.kind === "sighting" && !recording.stills && recording.times[about.last] - recording.times[about.first];
  $("caption").className = about?.state ?? "";
  $("caption").textContent = !about ? "Whole recording" : [
    verdictText(about), itemText(about), lasts && `${lasts.toFixed(1)} s`,
    loop && (about.first < loop[0] || about.last > loop[1]) && "the loop shows a part", about.reviewer, about.note,
  ].filter(Boolean).join(" · ");
  label("play", player.playing ? "Pause" : "Play", "Space");
  label("whole", loop || !current ? "Whole recording" : "Back to the loop", "W");
  label("speed", `${player.speed}×`, "S");
  label("merge", latestPolyp() ? `Merge with ${latestPolyp()}` : "Merge", "M");
  $("zoom").ariaPressed = zoomed;
  $("boxes").ariaPressed = boxesShown;
  for (const kind of ["caecum", "exit"]) $(kind).ariaPressed = recording.marks[kind]?.index === index;
  for (const name of ["accept", "reject", "merge", "note", "clear", "undo"]) {
    const possible = name === "undo" ? changes.length : seen && !resting && (name !== "merge" || latestPolyp());
    document.querySelector(`[data-do=${name}]`).disabled = !possible || saving;
  }
  $("judging").hidden = Boolean(draft);
  $("marking").hidden = !draft;
  document.body.classList.toggle("marking", Boolean(draft));
}

// The other polyp that was seen last before the selected item, or else the first one after it.
function latestPolyp() {
  const position = recording.items.indexOf(current);
  const isOther = (item) => item.polyp && item.polyp !== current?.polyp;
  return (recording.items.slice(0, position).findLast(isOther) ?? recording.items.find(isOther))?.polyp;
}

// Returns the change if it was saved and its recording is still the open one.
async function save(action, of = recording) {
  if (!reviewer) await COMMANDS.reviewer();
  if (!reviewer || saving) return null;
  saving = true;
  try {
    const { change, ...state } = await call(url("verdicts", {}, of), { ...action, reviewer });
    complain(null);
    if (action.action === "undo") changes.pop();
    else changes.push({ change, of: { number: of.number, version: of.version }, itemId: action.item });
    if (of.number !== recording?.number) return null;
    const [id, position] = [current?.id, recording.items.indexOf(current)];
    Object.assign(recording, state);
    showAll();
    const same = recording.items.find((item) => item.id === id);
    const revised = recording.items.find((item) => change.added.includes(item.id));
    if (same || !id) highlight(same);
    else select(revised ?? recording.items[position] ?? recording.items.at(-1));
    return change;
  } catch (error) {
    complain(`NOT SAVED: ${error.message}`);
    return null;
  } finally {
    saving = false;
    showFrame();
  }
}

async function judge(action, more = {}) {
  if (!current || !seen || resting) return;
  const item = current;
  if (!(await save({ action, item: item.id, ...more }))) return;
  const now = recording.items.find((each) => each.id === item.id);
  const place = recording.stills ? item.file : clock(recording.times[item.first] ?? item.time_s, 1);
  $("saved").textContent = `Saved · ${place} · ${action === "note" ? "note" : now ? verdictText(now) : "changed"}`;
  const moveOn = player.loop && now === current && action !== "note" && action !== "clear";
  if (!moveOn || !nextUnjudged()) return;
  resting = true;
  setTimeout(() => {
    resting = false;
    showFrame();
  }, REST_MS);
  select(nextUnjudged());
}

function merge(number) {
  if (recording.polyps[number - 1]) return judge("merge", { polyp: recording.polyps[number - 1] });
}

// Pauses, and says whether the frame to mark is on the screen.
function hold() {
  player.pause();
  return player.shown?.index === player.index && $("curtain").hidden;
}

async function mark(kind) {
  if (recording.stills || !hold()) return;
  const index = recording.marks[kind]?.index === player.index ? null : player.index;
  if (await save({ action: kind, index })) $("saved").textContent = `Saved · ${kind} ${index === null ? "removed" : "marked"}`;
}

// Moving out of the loop leads into the whole recording.
function moveTo(index, playing) {
  if (player.loop && (index < player.loop[0] || index > player.loop[1])) player.loop = null;
  if (current?.first === null) highlight(null);
  player.go(index, playing);
}

function step(direction, far) {
  player.pause();
  const { index } = player;
  const seconds = recording.times[index] + 5 * direction;
  moveTo(!far ? index + direction : recording.stills ? index + 10 * direction : player.indexAt(seconds), false);
}

function neighbour(direction) {
  const item = recording.items[recording.items.indexOf(current) + direction];
  if (item) select(item);
}

function neighbourRecording(direction) {
  let number = Number(location.hash.slice(1)) + direction;
  while (study.recordings[number]?.opens === false) number += direction;
  if (study.recordings[number]) location.hash = number;
}

const COMMANDS = {
  accept: () => judge("accept"),
  reject: () => judge("reject"),
  clear: () => judge("clear"),
  merge: () => merge(latestPolyp()),
  async note() {
    if (!current || !seen) return;
    if (!player.loop) player.pause();
    const note = await ask("Note", current.note, { maxLength: 10000 });
    if (note !== null && note !== current.note) await judge("note", { note });
  },
  async undo() {
    if (!changes.length) return;
    const { change, of, itemId } = changes.at(-1);
    const count = changes.length;
    const here = await save({ action: "undo", ...change }, of);
    if (changes.length === count) return;
    if (!here) {
      window.history.pushState(null, "", `#${of.number}`);
      await route(itemId);
    } else if (recording.items.some((item) => item.id === itemId)) {
      select(recording.items.find((item) => item.id === itemId));
    }
    $("saved").textContent = "Saved · undone";
  },
  previous: () => neighbour(-1),
  next: () => neighbour(1),
  back: (event) => step(-1, event.shiftKey),
  forward: (event) => step(1, event.shiftKey),
  start: () => moveTo(0),
  end: () => moveTo(player.last, false),
  play() {
    if (player.playing) return player.pause();
    if (recording.stills) player.loop = null;
    moveTo(player.index === player.last && !player.loop ? 0 : player.index, true);
  },
  whole() {
    if (!player.loop && current?.first != null) return select(current);
    player.loop = null;
    moveTo(player.index, !recording.stills);
  },
  speed() {
    player.speed = SPEEDS[(SPEEDS.indexOf(player.speed) + 1) % SPEEDS.length];
  },
  zoom: () => (zoomed = !zoomed),
  boxes: () => (boxesShown = !boxesShown),
  caecum: () => mark("caecum"),
  exit: () => mark("exit"),
  missed() {
    if (!hold()) return;
    const [x1, y1, x2, y2] = player.shown.roi;
    draft = square((x1 + x2) / 2, (y1 + y2) / 2, (y2 - y1) / 5);
  },
  async saveMissed() {
    const change = player.shown.index === player.index && await save({ action: "missed", index: player.index, xyxy: draft });
    if (!change) return;
    [draft, player.loop] = [null, null];
    highlight(recording.items.find((item) => item.id === change.added[0]));
    $("saved").textContent = "Saved · missed polyp";
  },
  cancelMissed: () => (draft = null),
  resume() {
    if (recording && nextUnjudged()) select(nextUnjudged());
    else if (study.recordings.length > 1) location.hash = nextToJudge() < 0 ? "" : nextToJudge();
  },
  study: () => study.recordings.length > 1 && (location.hash = ""),
  previousRecording: () => neighbourRecording(-1),
  nextRecording: () => neighbourRecording(1),
  reviewer: async () => setReviewer(await ask("Your name, which is saved with each verdict", reviewer ?? "", { required: true, maxLength: 100 })),
  help: () => $("help").showModal(),
  dismiss: () => complain(null),
};

const square = (x, y, side) => [x - side / 2, y - side / 2, x + side / 2, y + side / 2];

function placeByKey({ key, shiftKey }) {
  const unit = (player.shown.bitmap.height / 100) * (shiftKey ? 5 : 1);
  const move = {
    ArrowLeft: [-1, 0, -1, 0], ArrowRight: [1, 0, 1, 0], ArrowUp: [0, -1, 0, -1], ArrowDown: [0, 1, 0, 1],
    "+": [-1, -1, 1, 1], "=": [-1, -1, 1, 1], "-": [1, 1, -1, -1],
  }[key];
  const moved = move && draft.map((side, position) => side + move[position] * (key === "+" ? unit / (shiftKey ? 5 : 1) : unit));
  if (moved && moved[2] > moved[0] && moved[3] > moved[1]) draft = moved;
}

async function run(name, event) {
  const outcome = COMMANDS[name](event);
  showFrame();
  await outcome;
  showFrame();
}

addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (event.detail) button?.blur(); // Space and Enter must not press it again.
  if (button?.dataset.do) run(button.dataset.do, event);
});

addEventListener("keydown", (event) => {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const modified = event.ctrlKey || event.metaKey || event.altKey;
  const pressesFocused = [" ", "Enter"].includes(key) && event.target.closest("button, a");
  if (document.querySelector("dialog[open]") || pressesFocused || (modified && key !== "z")) return;
  let name = modified ? "undo" : KEYS[key];
  if (draft && key !== "Tab") {
    name = { Enter: "saveMissed", Escape: "cancelMissed" }[key];
    placeByKey(event);
    showFrame();
    event.preventDefault();
  } else if (!recording && (name === "previous" || name === "next")) {
    const links = [...$("recordings").querySelectorAll("a")];
    links[links.indexOf(document.activeElement) + (name === "next" ? 1 : -1)]?.focus();
    return event.preventDefault();
  } else if (!recording && !["resume", "help", "study", "undo"].includes(name)) {
    return;
  } else if (/^[1-9]$/.test(key) && !event.repeat) {
    merge(Number(key));
  }
  if (!name) return;
  event.preventDefault();
  if (!event.repeat || REPEATING.includes(name)) run(name, event);
});

// A drag draws the box of a missed polyp, and a tap moves it. Otherwise a tap plays or pauses.
$("picture").onpointerdown = (down) => {
  if (!draft) return run("play");
  const [x, y] = player.pointOf(down);
  draft = square(x, y, draft[3] - draft[1]);
  $("picture").setPointerCapture(down.pointerId);
  $("picture").onpointermove = (move) => {
    if (!draft || Math.hypot(move.clientX - down.clientX, move.clientY - down.clientY) < 8) return;
    const [u, v] = player.pointOf(move);
    draft = [Math.min(x, u), Math.min(y, v), Math.max(x, u), Math.max(y, v)];
    showFrame();
  };
  showFrame();
};
// Chromium takes a quick drag for a fling, and would spend the next tap on stopping it.
$("picture").addEventListener("touchstart", (event) => event.preventDefault(), { passive: false });
$("picture").onlostpointercapture = () => ($("picture").onpointermove = null);
$("position").oninput = () => moveTo(Number($("position").value), player.playing && !player.loop);
new ResizeObserver(showFrame).observe($("stage"));
addEventListener("hashchange", () => route());
route();
