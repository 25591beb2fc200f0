"use strict";

// Each scale changes in lightness from end to end, so that no hue has to be told from another.
const VALUES = [[0, 32, 77], [87, 93, 109], [165, 156, 116], [255, 234, 70]];
const WITHIN = [[255, 255, 255], [190, 215, 235]];
const BEYOND = [[230, 120, 0], [140, 30, 10], [20, 0, 0]];
const NOT_FINITE = [255, 255, 255];
const UNJUDGED = [175, 175, 175];
const SIDE = 720;

function unpack(text, Type) {
  return text === null ? null : new Type(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);
}

function blend(scale, share) {
  const at = Math.min(Math.max(share, 0), 1) * (scale.length - 1);
  const index = Math.min(Math.floor(at), scale.length - 2);
  return scale[index].map((from, channel) => from + (scale[index + 1][channel] - from) * (at - index));
}

function gradient(...scales) {
  const stops = scales.flatMap((scale, part) =>
    scale.map((colour, n) => `rgb(${colour}) ${(100 * (part + n / (scale.length - 1))) / scales.length}%`));
  return `linear-gradient(to right, ${stops})`;
}

function spell(value, digits) {
  if (Number.isNaN(value)) return "NaN";
  if (!Number.isFinite(value)) return value > 0 ? "inf" : "-inf";
  return String(digits ? Number(value.toPrecision(digits)) : value);
}

class HeatMap {
  constructor(figure) {
    Object.assign(this, JSON.parse(figure.querySelector("script").textContent));
    this.places = unpack(this.places, Uint32Array);
    this.wrong = unpack(this.wrong, Uint32Array);
    this.error = unpack(this.error, Float32Array);
    this.expected = unpack(this.expected, Float64Array);
    this.actual = unpack(this.actual, Float64Array);
    [this.down, this.across] = this.size.map((length, axis) => Math.ceil(length / this.cell[axis]));
    this.readout = figure.querySelector("output");
    this.figure = figure;

    // A long, thin matrix is stretched until it can be seen.
    const longest = Math.max(...this.size);
    [this.height, this.width] = this.size.map((length) => Math.round(SIDE * Math.max(length / longest, 0.25)));
    for (const panel of figure.querySelectorAll("[data-panel]")) this.fill(panel);
    this.describe(this.wrong.findIndex((count) => count > 0));
  }

  valueRange() {
    // From the expected values, so that one wild result does not flatten the picture.
    const finite = this.expected.filter(Number.isFinite).sort();
    const [low, high] = finite.length ? [finite[0], finite[finite.length - 1]] : [0, 0];
    if (low < high) return [low, high];
    return [low - Math.max(Math.abs(low), 1), low + Math.max(Math.abs(low), 1)];
  }

  fill(panel) {
    const kind = panel.dataset.panel;
    const [bar, labels] = [panel.querySelector(".bar"), panel.querySelectorAll(".ends span")];
    let colourOf;
    if (kind === "error") {
      bar.style.background = gradient(WITHIN, BEYOND);
      colourOf = (n) => {
        const error = this.error[n];
        if (this.wrong[n]) return blend(BEYOND, Number.isNaN(error) ? 1 : Math.log10(Math.max(error, 1)) / 4);
        return error < 0 ? UNJUDGED : blend(WITHIN, error || 0);
      };
    } else {
      const [low, high] = this.valueRange();
      bar.style.background = gradient(VALUES);
      [labels[0].textContent, labels[1].textContent] = [spell(low, 4), spell(high, 4)];
      colourOf = (n) => Number.isFinite(this[kind][n]) ? blend(VALUES, (this[kind][n] - low) / (high - low)) : NOT_FINITE;
    }
    const canvas = panel.querySelector("canvas");
    this.draw(canvas, colourOf);
    canvas.addEventListener("pointermove", (event) => {
      const box = canvas.getBoundingClientRect();
      const cellAt = (share, axis) =>
        Math.floor((Math.min(Math.max(share, 0), 0.999999) * this.size[axis]) / this.cell[axis]);
      const row = cellAt((event.clientY - box.top) / box.height, 0);
      this.describe(row * this.across + cellAt((event.clientX - box.left) / box.width, 1));
    });
  }

  draw(canvas, colourOf) {
    const cells = new OffscreenCanvas(this.across, this.down);
    const image = new ImageData(this.across, this.down);
    for (let n = 0; n < this.wrong.length; n++) image.data.set([...colourOf(n), 255], 4 * n);
    cells.getContext("2d").putImageData(image, 0, 0);

    [canvas.width, canvas.height] = [this.width, this.height];
    const pen = canvas.getContext("2d");
    const scale = [this.height / this.size[0], this.width / this.size[1]];
    pen.imageSmoothingEnabled = false;
    pen.drawImage(cells, 0, 0, this.across * this.cell[1] * scale[1], this.down * this.cell[0] * scale[0]);
    this.drawTiles(pen, scale);
    this.drawRing(pen, scale);
  }

  drawTiles(pen, scale) {
    if (!this.tile || this.tile.some((length, axis) => length * scale[axis] < 16)) return;
    // A dark line beside a light one shows on every colour.
    for (const [colour, shift] of [["white", -2], ["#333", -1]]) {
      pen.fillStyle = colour;
      this.tile.forEach((length, axis) => {
        for (let at = length - (this.origin[axis] % length); at < this.size[axis]; at += length) {
          const pixel = Math.round(at * scale[axis]) + shift;
          if (axis === 0) pen.fillRect(0, pixel, this.width, -2 * shift);
          else pen.fillRect(pixel, 0, -2 * shift, this.height);
        }
      });
    }
  }

  // A few wrong cells in a large picture would be missed.
  drawRing(pen, scale) {
    const wrong = [...this.wrong.keys()].filter((n) => this.wrong[n]);
    if (wrong.length > 64 || Math.min(this.cell[0] * scale[0], this.cell[1] * scale[1]) > 16) return;
    for (const [colour, width] of [["white", 9], ["black", 4]]) {
      [pen.strokeStyle, pen.lineWidth] = [colour, width];
      const ringed = [];
      for (const n of wrong) {
        const x = ((n % this.across) + 0.5) * this.cell[1] * scale[1];
        const y = (Math.floor(n / this.across) + 0.5) * this.cell[0] * scale[0];
        if (ringed.some((other) => Math.hypot(x - other[0], y - other[1]) < 48)) continue;
        ringed.push([x, y]);
        pen.beginPath();
        pen.arc(x, y, 36, 0, 2 * Math.PI);
        pen.stroke();
      }
    }
  }

  describe(n) {
    if (n < 0) return;
    const [row, column, index] = this.places.subarray(3 * n, 3 * n + 3);
    const parts = [this.is_flat ? `element ${index}:` : `row ${row}, column ${column}:`];
    if (this.expected) {
      parts.push(`expected ${spell(this.expected[n], this.digits)}, got ${spell(this.actual[n], this.digits)};`);
    }
    const error = this.error[n];
    if (error < 0) parts.push("cannot be judged");
    else if (!Number.isFinite(error)) parts.push("wrong, beyond any multiple of the bound");
    else parts.push(`${this.wrong[n] ? "wrong" : "right"}, error ${spell(error, 3)} × bound`);
    if (this.cell[0] * this.cell[1] > 1) parts.push(`(${this.wrong[n]} wrong in this cell)`);
    this.readout.textContent = parts.join(" ");
  }
}

for (const figure of document.querySelectorAll("figure.heat")) new HeatMap(figure);
for (const listing of document.querySelectorAll(".listing")) {
  const marked = listing.querySelector("mark");
  if (marked) listing.scrollTop = marked.offsetTop - listing.clientHeight / 2;
}
