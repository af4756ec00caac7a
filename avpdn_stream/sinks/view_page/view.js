"use strict";

const QUIET_MS = 1400; // without an answer, before every feed shows NO SIGNAL
const main = document.querySelector("main");
const chime = document.querySelector("#chime");
const panels = new Map();
let watchdog, audio;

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

async function show(feed) {
  const panel = panels.get(feed.name);
  if (feed.jpeg) {
    const image = new Image();
    image.src = `data:image/jpeg;base64,${feed.jpeg}`;
    await image.decode();
    const canvas = panel.section.querySelector("canvas");
    const width = Math.round(image.height * feed.aspect);
    if (canvas.width !== width || canvas.height !== image.height) {
      [canvas.width, canvas.height] = [width, image.height];
    }
    canvas.getContext("2d").drawImage(image, 0, 0, width, image.height);
  }
  showState(panel.section, feed);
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

function loseSignal() {
  for (const { section } of panels.values()) showState(section, { state: "no signal" });
}

async function follow() {
  for (let serial = 0; ; ) {
    try {
      const reply = await fetch(`feeds?after=${serial}`, { signal: AbortSignal.timeout(5000) });
      const news = await reply.json();
      clearTimeout(watchdog);
      watchdog = setTimeout(loseSignal, QUIET_MS);
      buildPanels(news.feeds.map((feed) => feed.name));
      await Promise.all(news.feeds.map(show));
      serial = news.serial;
    } catch {
      loseSignal();
      serial = 0;
      await new Promise((resolve) => setTimeout(resolve, 500));
    }
  }
}

// Browsers allow sound only after a click.
chime.addEventListener("change", () => {
  audio ??= new AudioContext();
  if (chime.checked) ring();
});
follow();
