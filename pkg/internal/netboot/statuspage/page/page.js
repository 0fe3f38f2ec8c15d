// All text goes in through textContent, and only one page of rows is ever in the document.
"use strict";

const pageSize = 100;
const interval = 2000;
const stages = ["expected", "seen", "booting", "waiting", "installing", "joining", "Ready", "NotReady", "failed", "unknown"];
// What needs an operator comes first.
const urgency = ["approval", "failed", "NotReady", "installing", "joining", "booting", "waiting", "seen", "unknown", "expected", "Ready"];
const columns = ["name", "", "stage", "time", "code", "code", "code", "details"];

const view = { status: null, fetchedAt: 0, unreachable: false, stage: "", page: 0 };
const byID = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en");

function add(parent, tag, stage) {
  const element = parent.appendChild(document.createElement(tag));
  if (stage) element.dataset.stage = stage;
  return element;
}

// Text that stays the same is left alone, so that a selection outlasts a refresh.
function show(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function duration(since) {
  const now = Date.parse(view.status.time) + (performance.now() - view.fetchedAt);
  const seconds = Math.max(0, Math.floor((now - Date.parse(since)) / 1000));
  const [days, hours, minutes] = [seconds / 86400, (seconds / 3600) % 24, (seconds / 60) % 60].map(Math.floor);
  if (days) return `${days} d ${hours} h`;
  if (hours) return `${hours} h ${minutes} min`;
  return minutes ? `${minutes} min ${seconds % 60} s` : `${seconds} s`;
}

function prepare(machines) {
  for (const m of machines) {
    m.group = m.name ? m.stage : "unknown";
    m.rank = urgency.indexOf(m.fingerprints ? "approval" : m.group);
    m.text = [m.name, m.role, m.stage, m.group, m.mac, m.serial, m.rowAddress, m.address, m.model, m.message].join(" ").toLowerCase();
  }
  machines.sort((a, b) => a.rank - b.rank);
}

function renderAlerts() {
  const status = view.status ?? {};
  const alerts = [
    view.unreachable && ["failed", "The server does not answer. This is its last word."],
    status.paused && ["failed", `The rollout is paused, as ${number(status.failures)} machines have failed. See to them, or run 'imgbuild nodes resume'.`],
    status.inventoryError && ["waiting", `The last good inventory stays in use: ${status.inventoryError}`],
    status.nextStep && ["waiting", status.nextStep],
  ].filter(Boolean);
  const box = byID("alerts");
  if (box.textContent === alerts.map(([, text]) => text).join("")) return;
  box.replaceChildren();
  for (const [stage, text] of alerts) show(add(box, "p", stage), text);
}

function renderSummary() {
  const status = view.status;
  const listed = status.machines.length - status.unknown;
  document.title = `${status.stages.Ready}/${listed} Ready · ${status.cluster}`;
  show(byID("cluster"), status.cluster);
  show(byID("summary"), `${number(status.stages.Ready)} of ${number(listed)} machines Ready · wave ${status.wave}`);
  byID("bar").firstElementChild.style.width = `${(100 * status.stages.Ready) / Math.max(1, listed)}%`;
  stages.forEach((stage, i) => {
    const count = status.stages[stage] ?? status.unknown;
    const button = byID("stages").children[i];
    show(button, `${stage} ${number(count)}`);
    button.hidden = count === 0 && view.stage !== stage;
    button.setAttribute("aria-pressed", view.stage === stage);
  });
}

function renderMachines() {
  const words = byID("filter").value.toLowerCase().split(/\s+/);
  const found = view.status.machines.filter((m) => (!view.stage || m.group === view.stage) && words.every((word) => m.text.includes(word)));
  view.page = Math.max(0, Math.min(view.page, Math.ceil(found.length / pageSize) - 1));
  const first = view.page * pageSize;
  const shown = found.slice(first, first + pageSize);
  const body = byID("machines");
  while (body.rows.length > shown.length) body.deleteRow(-1);
  shown.forEach((m, i) => {
    const row = body.rows[i] ?? add(body, "tr");
    row.dataset.stage = m.stage;
    row.className = m.name ? "" : "unknown";
    const details = [m.name ? "" : m.model, m.message].filter(Boolean).join(": ");
    [m.name ?? "unknown", m.role, m.stage, duration(m.since), m.mac, m.serial, m.rowAddress ?? m.address, details].forEach((text, column) => {
      const cell = row.cells[column] ?? add(row, "td");
      cell.className = columns[column];
      show(cell, text ?? "");
    });
  });
  show(byID("range"), found.length ? `${number(first + 1)}–${number(first + shown.length)} of ${number(found.length)}` : "No machine matches.");
  byID("previous").disabled = first === 0;
  byID("next").disabled = first + pageSize >= found.length;
}

function render() {
  renderAlerts();
  if (!view.status) return;
  renderSummary();
  renderMachines();
}

function change(update) {
  Object.assign(view, update);
  render();
}

async function refresh() {
  try {
    const status = await (await fetch("status.json", { signal: AbortSignal.timeout(10000) })).json();
    prepare(status.machines);
    change({ status, fetchedAt: performance.now(), unreachable: false });
  } catch {
    change({ unreachable: true });
  }
  setTimeout(refresh, interval);
}

for (const stage of stages) {
  const button = add(byID("stages"), "button", stage);
  button.hidden = true;
  button.addEventListener("click", () => change({ stage: view.stage === stage ? "" : stage, page: 0 }));
}
byID("filter").addEventListener("input", () => change({ page: 0 }));
byID("previous").addEventListener("click", () => change({ page: view.page - 1 }));
byID("next").addEventListener("click", () => change({ page: view.page + 1 }));
setInterval(render, 1000);
refresh();
