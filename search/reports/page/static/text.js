// Figures as the commands print them.

const NONE = "–";

function scoreText(value) {
  return value?.toFixed(4) ?? NONE;
}

function countText(count, word, words = `${word}s`) {
  return `${count.toLocaleString("en")} ${count === 1 ? word : words}`;
}

function durationText(seconds) {
  const whole = Math.round(seconds);
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  const two = (number) => String(number).padStart(2, "0");
  if (hours) return `${hours}h${two(minutes)}m`;
  return minutes ? `${minutes}m${two(whole % 60)}s` : `${whole}s`;
}

/** A fraction has three digits, and below 1e-4 it is written as Python does. */
function valueText(value) {
  if (value === undefined) return "";
  if (typeof value !== "number" || Number.isInteger(value)) return String(value);
  const rounded = Number(value.toPrecision(3));
  if (Math.abs(rounded) >= 1e-4) return String(rounded);
  return rounded.toExponential().replace(/e-(\d)$/, "e-0$1");
}

function speedText(epoch) {
  return epoch?.speed ? Math.round(epoch.speed).toLocaleString("en") : NONE;
}

function latencyText(seconds) {
  return seconds === null ? NONE : `${(1000 * seconds).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
}

function parametersText(count) {
  return count < 1e5 ? count.toLocaleString("en") : `${(count / 1e6).toFixed(1)}M`;
}

function settingsText(trial) {
  return trial.tuned.map((key) => `${key}=${valueText(trial.config[key])}`).join(" ");
}

function shortText(text, most) {
  const letters = [...text];
  return letters.length > most ? `…${letters.slice(1 - most).join("")}` : text;
}

function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}
