"use strict";

const QUIET_MS = 1400; // A picture that has not been replaced for this long is wiped.
const main = document.querySelector("main");
const chime = document.querySelector("#chime");
const panels = new Map();
let run, audio;

function buildPanels(names) {
  if (names.join("/") === [...panels.keys()].join("/")) return;
  panels.clear();
  for (const name of names) {
    const section = document.querySelector("template").content.firstElementChild.cloneNode(true);
    section.querySelector("h2").textContent = name;
    panels.set(name, { section });
  }
  main.replaceChildren(...[...panels.values()].map((panel) => panel.section));
  main.style.setProperty("--columns", Math.ceil(Math.sqrt(names.length)));
}

function setText(section, selector, text) {
  const element = section.querySelector(selector);
  if (element.textContent !== text) element.textContent = text;
}

function showState(section, feed) {
  const live = feed.state === "live";
  section.dataset.state = feed.state;
  section.classList.toggle("polyp", live && feed.polyp === true);
  setText(section, ".state", live && feed.polyp ? "POLYP" : feed.state.toUpperCase());
  setText(section, ".notice", live ? "" : feed.state.toUpperCase());
  setText(section, ".rate", "frames_per_s" in feed ? `${feed.frames_per_s.toFixed(1)} frames/s` : "");
  if (!live) setText(section, ".delay", "");
  else if ("delay_ms" in feed) setText(section, ".delay", `delay ${feed.delay_ms} ms`);
}

function wipe(panel) {
  panel.section.querySelector("canvas").width = 0;
  panel.id = undefined;
  showState(panel.section, { state: "no signal" });
}

async function decode(feed) {
  if (!feed.jpeg) return;
  feed.image = new Image();
  feed.image.src = `data:image/jpeg;base64,${feed.jpeg}`;
  await feed.image.decode();
}

// Nothing in here waits, so the screen never has a picture with another picture's state.
function show(feed) {
  const panel = panels.get(feed.name);
  if (feed.image) {
    const canvas = panel.section.querySelector("canvas");
    const [width, height] = [Math.round(feed.image.height * feed.aspect), feed.image.height];
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    canvas.getContext("2d").drawImage(feed.image, 0, 0, width, height);
    showState(panel.section, feed);
    panel.id = feed.id;
    clearTimeout(panel.expiry);
    panel.expiry = setTimeout(wipe, QUIET_MS, panel);
  } else if (feed.state || !panel.id) wipe(panel);
  if (feed.alerts > panel.alerts && chime.checked) ring();
  panel.alerts = feed.alerts;
}

function ring() {
  const tone = new OscillatorNode(audio, { frequency: 880 });
  const volume = new GainNode(audio, { gain: 0.3 });
  volume.gain.setTargetAtTime(0, audio.currentTime + 0.05, 0.08);
  tone.connect(volume).connect(audio.destination);
  tone.start();
  tone.stop(audio.currentTime + 0.5);
}

async function follow() {
  for (;;) {
    try {
      const have = [...panels.values()].filter(({ id }) => id).map(({ id }) => ["have", id]);
      const signal = AbortSignal.timeout(QUIET_MS); // A late reply holds old pictures.
      const news = await (await fetch(`feeds?${new URLSearchParams(have)}`, { signal })).json();
      await Promise.all(news.feeds.map(decode));
      signal.throwIfAborted();
      buildPanels(news.feeds.map((feed) => feed.name));
      if (run && run !== news.run) panels.forEach((panel) => wipe(Object.assign(panel, { alerts: 0 })));
      run = news.run;
      news.feeds.forEach(show);
    } catch {
      panels.forEach(wipe);
      await new Promise((resolve) => setTimeout(resolve, 500));
    }
  }
}

// A hidden tab's timers may have stood still.
document.addEventListener("visibilitychange", () => panels.forEach(wipe));
// Browsers allow sound only after a click.
chime.addEventListener("change", () => {
  audio ??= new AudioContext();
  if (chime.checked) ring();
});
follow();
