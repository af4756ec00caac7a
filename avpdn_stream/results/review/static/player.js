// Plays a recording's frames on a canvas. The server sends each frame as a JPEG with its boxes.
// Frames are kept in memory only.

const KEPT_BYTES = 300e6;
const READ_AHEAD = 25;
const READ_BEHIND = 15; // Stepping back needs a seek, so one seek fetches this many frames.
const ZOOM = 2.5;

export class Player {
  index = 0; // The frame that is wanted. `shown` is the one on the canvas.
  shown = null;
  playing = false;
  speed = 1;
  loop = null; // The first and last index of the loop, or null for the whole recording.
  upcoming = null; // The loop to fetch once nothing else is needed.
  focus = null; // The xyxy to zoom in on.

  #frames = new Map();
  #bytes = 0;
  #fetching = false;
  #decoding = false;
  #backwards = false;
  #failed = new Map();
  #due = 0;
  #closed = false;

  // `on.boxes(frame)` gives the boxes to draw, and `on.change()` hears of each frame or failure.
  constructor(canvas, recording, urlOf, on) {
    Object.assign(this, { canvas, recording, urlOf, on, times: recording.times });
    const tick = (now) => {
      if (this.#closed) return;
      this.#advance(now);
      requestAnimationFrame(tick);
    };
    requestAnimationFrame(tick);
  }

  get failure() {
    return this.#failed.get(this.index);
  }

  get last() {
    return this.times.length - 1;
  }

  close() {
    this.#closed = true;
    this.canvas.width = 0;
  }

  // The first index at or after that time.
  indexAt(seconds) {
    const index = this.times.findIndex((time) => time >= seconds);
    return index < 0 ? this.last : index;
  }

  go(index, playing = this.playing) {
    index = Math.max(0, Math.min(this.last, index));
    this.#backwards = !playing && index === this.index - 1;
    Object.assign(this, { index, playing });
    this.#due = 0;
    this.#failed.clear();
    this.#fetch();
    this.#show();
    this.on.change();
  }

  // Pausing stays on the frame that the doctor sees, which a mark then refers to.
  pause() {
    this.go(this.playing && this.#due ? this.shown.index : this.index, false);
  }

  // Fast play leaves frames out, as does a recording with more frames than can be sent.
  #after(index) {
    const [first, last] = this.loop ?? [0, this.last];
    if (index >= last) return this.loop ? first : null;
    let next = index + 1;
    const step = this.playing && !this.recording.stills ? this.speed / 35 : 0;
    while (next < last && this.times[next] - this.times[index] < step) next++;
    return next;
  }

  // Play waits for a frame that is late, and never passes over it unseen.
  #advance(now) {
    if (!this.playing || this.shown?.index !== this.index) return;
    const next = this.#after(this.index);
    if (next === null) return this.pause();
    const seconds = this.recording.stills ? 1 : this.times[next] - this.times[this.index];
    const wait = next > this.index ? (1000 * Math.min(seconds, 1)) / this.speed : 250;
    this.#due ||= now;
    if (now < this.#due + wait - 4) return;
    this.#due = Math.max(this.#due + wait, now - 100);
    this.index = next;
    this.#fetch();
    this.#show();
  }

  *#needed() {
    const behind = this.#backwards ? this.index - (this.index % READ_BEHIND) : this.index;
    for (let index = behind; index <= this.index; index++) yield index;
    if (this.#backwards) return;
    let index = this.index;
    const ahead = this.loop ? this.loop[1] - this.loop[0] : this.recording.stills ? 2 : READ_AHEAD;
    for (let count = 0; count < ahead && (index = this.#after(index)) !== null; count++) yield index;
    if (this.loop && this.upcoming) {
      const [first, last] = this.upcoming;
      for (index = first; index <= Math.min(last, first + READ_AHEAD); index++) yield index;
    }
  }

  // One request is under way at a time, in order, so that the server's decoder can run on.
  async #fetch() {
    if (this.#fetching || this.#closed) return;
    const needed = new Set(this.#needed());
    const index = [...needed].find((each) => !this.#frames.has(each) && !this.#failed.has(each));
    if (index === undefined) return;
    this.#fetching = true;
    try {
      const reply = await fetch(this.urlOf(index));
      if (!reply.ok) throw new Error(await reply.text());
      const frame = { index, ...JSON.parse(reply.headers.get("X-Frame")), jpeg: await reply.arrayBuffer() };
      this.#frames.set(index, frame);
      this.#bytes += frame.jpeg.byteLength;
      for (const old of this.#frames.values()) {
        if (this.#bytes < KEPT_BYTES) break;
        if (!needed.has(old.index) && this.#frames.delete(old.index)) this.#bytes -= old.jpeg.byteLength;
      }
    } catch (error) {
      const why = error instanceof TypeError ? "the review command is not running" : error.message;
      for (const each of needed) if (each >= index && !this.#frames.has(each)) this.#failed.set(each, why);
    }
    this.#fetching = false;
    this.#fetch();
    this.#show();
  }

  async #show() {
    if (this.#closed || this.#decoding || this.shown?.index === this.index) return;
    const frame = this.#frames.get(this.index);
    if (!frame) return this.failure && this.on.change();
    this.#decoding = true;
    const bitmap = await createImageBitmap(new Blob([frame.jpeg]));
    this.#decoding = false;
    if (this.#closed) return;
    if (frame.index !== this.index) return bitmap.close(), this.#show();
    this.shown?.bitmap.close();
    this.shown = { ...frame, bitmap };
    this.on.change();
  }

  draw() {
    const { canvas, shown } = this;
    const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((n) => Math.round(n * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const context = canvas.getContext("2d");
    context.clearRect(0, 0, width, height);
    if (!shown) return;
    const { bitmap } = shown;
    const aspect = shown.pixel_aspect;
    const fit = Math.min(width / (bitmap.width * aspect), height / bitmap.height);
    const [x1, y1, x2, y2] = this.focus ?? [0, 0, bitmap.width, bitmap.height];
    const room = Math.min(width / ((x2 - x1) * aspect), height / (y2 - y1)) / fit;
    const scaleY = fit * Math.max(1, Math.min(ZOOM, room));
    const scaleX = scaleY * aspect;
    const [left, top] = [width / 2 - (scaleX * (x1 + x2)) / 2, height / 2 - (scaleY * (y1 + y2)) / 2];
    this.view = { scaleX, scaleY, left, top };
    context.imageSmoothingQuality = this.playing ? "low" : "high";
    context.drawImage(bitmap, left, top, bitmap.width * scaleX, bitmap.height * scaleY);
    const unit = devicePixelRatio;
    context.lineJoin = "round";
    context.font = `600 ${14 * unit}px system-ui`;
    for (const { xyxy: [a, b, c, d], text, colour, dashed } of this.on.boxes(shown)) {
      const gap = 3 * unit; // The line lies outside the box, so that it hides no edge of a polyp.
      const [x, y] = [left + a * scaleX - gap, top + b * scaleY - gap];
      for (const [style, line] of [["#000", 4], [colour, 2]]) {
        Object.assign(context, { strokeStyle: style, fillStyle: style, lineWidth: line * unit });
        context.setLineDash(dashed ? [8 * unit, 6 * unit] : []);
        context.strokeRect(x, y, (c - a) * scaleX + 2 * gap, (d - b) * scaleY + 2 * gap);
        context.setLineDash([]);
        context[line > 2 ? "strokeText" : "fillText"](text, x, Math.max(16 * unit, y - 6 * unit));
      }
    }
  }

  // The pixel of the frame that a pointer is on.
  pointOf(event) {
    const { scaleX, scaleY, left, top } = this.view;
    const [x, y] = [event.offsetX * devicePixelRatio, event.offsetY * devicePixelRatio];
    return [(x - left) / scaleX, (y - top) / scaleY];
  }
}
