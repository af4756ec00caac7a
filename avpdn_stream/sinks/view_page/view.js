"use strict";

const QUIET_MS = 1400; // A picture that the server has not vouched for in this long is wiped.
const USUAL_ASPECT = 1.25; // Most picture areas are about this wide for their height.
const WORDS = { outside: "OUTSIDE BODY", blank: "NO PICTURE" };
const NO_ANSWER = { state: "stopped", why: "The detector does not answer." };
const LATE = { state: "no signal", why: "The picture is late." };
const address = new URLSearchParams(location.search);
const main = document.querySelector("main");
const chime = document.querySelector("#chime");
const audio = new AudioContext();
const panels = new Map();
let run;

function buildPanels(names) {
  if (String(names) === String([...panels.keys()])) return;
  panels.clear();
  for (const name of names) {
    const section = document.querySelector("template").content.firstElementChild.cloneNode(true);
    Object.assign(section.querySelector("h2"), { textContent: name, title: name });
    const own = new URLSearchParams(address);
    own.set("room", name);
    if (names.length > 1) section.querySelector(".room").href = `?${own}`;
    panels.set(name, { section, canvas: section.querySelector("canvas"), aspect: USUAL_ASPECT });
  }
  main.replaceChildren(...[...panels.values()].map((panel) => panel.section));
  document.title = `${names.join(", ")} - avpdn-stream`;
  layOut();
}

// This takes the number of columns that makes the pictures largest.
function layOut() {
  const cells = [...panels.keys()].map((_, index) => {
    const columns = index + 1;
    const width = main.clientWidth / columns;
    const height = main.clientHeight / Math.ceil(panels.size / columns);
    return { columns, width, height, fit: Math.min(width / USUAL_ASPECT, 0.88 * height) };
  });
  const [best] = cells.sort((one, other) => other.fit - one.fit);
  main.style.setProperty("--columns", best?.columns ?? 1);
  for (const { section, aspect } of panels.values()) {
    section.classList.toggle("beside", aspect * best.height < 0.75 * best.width);
  }
}

function setText(element, text = "") {
  if (element.textContent !== text) element.textContent = text;
}

function showState(panel, feed) {
  const set = (selector, text) => setText(panel.section.querySelector(selector), text);
  const state = feed.frozen && feed.state === "live" ? "frozen" : feed.state;
  panel.section.dataset.state = state;
  panel.final = feed.final;
  set(".state", WORDS[state] ?? state.toUpperCase());
  set(".frozen", feed.frozen && state !== "frozen" ? "FROZEN" : "");
  set(".why", feed.why);
  const second = feed.image && Math.floor(feed.time_s ?? performance.now() / 1000);
  if (second === panel.second) return; // Figures that change with every frame draw the eye.
  panel.second = second;
  const clock = feed.time_s == null ? "" : new Date(1000 * second).toISOString().slice(11, 19);
  set(".rate", "frames_per_s" in feed ? `${feed.frames_per_s.toFixed(0)} frames/s,` : clock);
  set(".delay", "delay_ms" in feed ? `delay ${feed.delay_ms} ms` : "");
}

function wipe(panel, feed) {
  clearTimeout(panel.expiry);
  panel.canvas.width = 0;
  panel.id = undefined;
  showState(panel, feed);
}

function draw(panel, { image, pixel_aspect }) {
  const [width, height] = [Math.round(image.width * pixel_aspect), image.height];
  if (panel.canvas.width !== width || panel.canvas.height !== height) {
    Object.assign(panel.canvas, { width, height });
    panel.aspect = width / height;
    layOut();
  }
  panel.canvas.getContext("2d").drawImage(image, 0, 0, width, height);
}

// Nothing in here waits, so the screen never has a picture with another picture's state.
function show(feed) {
  const panel = panels.get(feed.name);
  if (feed.image) {
    draw(panel, feed);
    showState(panel, feed);
    if (feed.alerts > panel.alerts) ring();
    Object.assign(panel, { id: feed.id, alerts: feed.alerts });
  } else if (feed.state) {
    wipe(panel, feed);
    if (feed.state === "starting") panel.alerts = 0;
  } else if (!panel.id) wipe(panel, LATE);
  if (feed.id && feed.id === panel.id) {
    clearTimeout(panel.expiry);
    panel.expiry = setTimeout(wipe, QUIET_MS, panel, LATE);
  }
}

async function decode(feed) {
  if (!feed.jpeg) return;
  feed.image = new Image();
  feed.image.src = `data:image/jpeg;base64,${feed.jpeg}`;
  await feed.image.decode();
}

async function follow() {
  for (;;) {
    try {
      const query = new URLSearchParams(address);
      for (const { id } of panels.values()) if (id) query.append("have", id);
      const signal = AbortSignal.timeout(QUIET_MS); // A late reply holds old pictures.
      const news = await (await fetch(`feeds?${query}`, { signal })).json();
      await Promise.all(news.feeds.map(decode));
      signal.throwIfAborted();
      buildPanels(news.feeds.map((feed) => feed.name));
      for (const panel of run && run !== news.run ? panels.values() : []) {
        wipe(panel, { state: "starting" });
        panel.alerts = 0;
      }
      run = news.run;
      news.feeds.forEach(show);
    } catch {
      if (!panels.size) buildPanels([""]);
      for (const panel of panels.values()) if (!panel.final) wipe(panel, NO_ANSWER);
      await new Promise((resolve) => setTimeout(resolve, 500));
    }
  }
}

function ring() {
  if (!chime.checked || audio.state !== "running") return;
  const tone = new OscillatorNode(audio, { frequency: 880 });
  const volume = new GainNode(audio, { gain: 0.3 });
  volume.gain.setTargetAtTime(0, audio.currentTime + 0.05, 0.08);
  tone.connect(volume).connect(audio.destination);
  tone.start();
  tone.stop(audio.currentTime + 0.5);
}

// Browsers allow sound only after a tap or a key, and may ask for another after a reload.
function showSilence() {
  const blocked = audio.state === "running" ? "" : "NO SOUND: TAP HERE";
  setText(document.querySelector("#silence"), chime.checked ? blocked : "NO SOUND");
}

chime.checked = localStorage.getItem("chime") === "on";
chime.addEventListener("change", () => {
  localStorage.setItem("chime", chime.checked ? "on" : "off");
  showSilence();
  audio.resume().then(ring);
});
audio.addEventListener("statechange", showSilence);
for (const kind of ["click", "keydown"]) addEventListener(kind, () => audio.resume());
showSilence();

document.querySelector("#all").hidden = !address.has("room");
document.querySelector("#fullscreen").addEventListener("click", () => {
  if (document.fullscreenElement) document.exitFullscreen();
  else document.documentElement.requestFullscreen();
});
addEventListener("resize", layOut);
// The timers of a hidden tab may have stood still.
document.addEventListener("visibilitychange", () => {
  for (const panel of panels.values()) if (panel.id) wipe(panel, LATE);
});
follow();
