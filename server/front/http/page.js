// Asks for status.json again and again, and draws it. Users' text enters the page only as text nodes.
"use strict";

const MOST_LABELLED_JOBS = 48;
const MOST_LANES = 160;
const MOST_ROWS = 100;

const byId = (id) => document.getElementById(id);
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const clock = (ms) => new Date(ms).toLocaleTimeString([], { hourCycle: "h23" });

/** Spells out control characters, and those that reorder the text around them. */
function printable(text) {
  const spell = (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(/[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, spell);
}

function duration(ms) {
  const seconds = Math.floor(Math.max(ms, 0) / 1000);
  const two = (number) => String(Math.floor(number) % 60).padStart(2, "0");
  if (seconds < 10) return `${(Math.max(ms, 0) / 1000).toFixed(1)}s`;
  if (seconds < 120) return `${seconds}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m${two(seconds)}s`;
  return `${Math.floor(seconds / 3600)}h${two(seconds / 60)}m`;
}

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.map((child) => (child instanceof Node ? child : printable(String(child)))));
  return made;
}

const hasManySteps = (group) => group.held || group.restarts > 0 || group.steps.length > 1;

function jobName(member) {
  return member.job.index === null ? member.client.host : `${member.job.index} · ${member.client.host}`;
}

/** One job's bar: each phase lasts until the next one that the job has reported. */
function lane(group, member, start, end) {
  const wiresUp = member.wired_up_ms !== null && !hasManySteps(group);
  const stagedMs = hasManySteps(group) ? null : member.staged_ms;
  const phases = [
    ["waiting", member.arrived_ms],
    ["staging", stagedMs === null ? null : member.seated_ms],
    ["wire-up", wiresUp ? (stagedMs ?? member.seated_ms) : null],
    ["running", wiresUp ? member.wired_up_ms : (stagedMs ?? member.seated_ms)],
    ["exit", member.exiting_ms],
  ].filter(([, from]) => from !== null);
  const percent = (ms) => `${(100 * ms) / Math.max(end - start, 1)}%`;
  const bars = phases.map(([name, from], i) => {
    const to = Math.min(phases[i + 1]?.[1] ?? member.left_ms ?? end, end);
    const bar = element("div", name);
    bar.style.left = percent(Math.min(from, end) - start);
    bar.style.width = percent(Math.max(to - from, 0));
    bar.title = printable(`${jobName(member)}, ${member.client.program}: ${name} for ${duration(to - from)}`);
    return bar;
  });
  return element("div", "lane", ...bars);
}

function timeline(group, now) {
  const jobs = [...group.members, ...group.late_jobs].sort((a, b) => a.arrived_ms - b.arrived_ms);
  const [start, end] = [jobs[0].arrived_ms, group.ended_ms ?? now];
  const marks = [clock(start), `← ${duration(end - start)} →`, clock(end)];
  const axis = element("div", "axis", ...marks.map((text) => element("span", "", text)));
  if (jobs.length > MOST_LABELLED_JOBS) {
    const step = Math.ceil(jobs.length / MOST_LANES);
    const sample = jobs.filter((_, i) => i % step === 0 || i === jobs.length - 1);
    return element("div", "timeline dense", ...sample.map((job) => lane(group, job, start, end)), axis);
  }
  const cells = jobs.flatMap((job) => [
    element("span", "job", jobName(job)),
    lane(group, job, start, end),
    element("span", job.activity, `arrived ${clock(job.arrived_ms)}, ${job.activity}`),
  ]);
  return element("div", "timeline", ...cells, axis);
}

function table(headings, entries, cellsOf) {
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell ?? "-")));
  const rows = entries.slice(0, MOST_ROWS).map((entry) => row("td", cellsOf(entry)));
  const rest = entries.length > MOST_ROWS ? [element("p", "", `and ${entries.length - MOST_ROWS} more`)] : [];
  return rows.length ? [element("table", "", row("th", headings), ...rows), ...rest] : [];
}

function stepTable(group, now) {
  const steps = hasManySteps(group) ? [...group.steps].reverse() : [];
  return table(["", "Program", "Ranks", "State", "Time", "Cause"], steps, (step) => [
    step.title,
    step.program,
    step.ranks || "all",
    step.state,
    duration((step.ended_ms ?? now) - (step.started_ms ?? step.ordered_ms)),
    step.cause?.text,
  ]);
}

function groupSection(group, now) {
  const heading = element("h2", "", group.name, " ", element("span", `state ${group.state}`, group.state));
  const summary = group.summary.map((line) => element("p", "", line));
  const chart = group.members.length ? [timeline(group, now)] : [];
  return element("section", "group", heading, ...summary, ...chart, ...stepTable(group, now));
}

function tableSections(headings, entries, cellsOf) {
  const shown = entries.filter(({ name }) => !name.startsWith("rdv/") || name.startsWith("rdv/hydra/"));
  return shown.length ? [element("section", "", ...table(headings, shown, cellsOf))] : [];
}

function draw({ groups, names, fences, now_ms: now }) {
  const ago = (ms) => `${duration(now - ms)} ago`;
  const sections = [
    ...groups.map((group) => groupSection(group, now)),
    ...tableSections(["Name", "Bytes", "Publisher", "Published"], names, (name) => [
      name.name,
      name.value_bytes,
      `${name.publisher.program} on ${name.publisher.host}`,
      ago(name.published_ms),
    ]),
    ...tableSections(["Fence", "Arrived", "Missing", "Opened"], fences, (fence) => [
      fence.name,
      `${fence.arrived} of ${fence.size}`,
      fence.missing,
      ago(fence.opened_ms),
    ]),
  ];
  const nothing = element("section", "", "No groups, names or open fences.");
  byId("view").replaceChildren(...(sections.length ? sections : [nothing]));
}

function showConnection(text, isTrouble) {
  byId("connection").textContent = text;
  byId("connection").classList.toggle("trouble", isTrouble);
  byId("view").classList.toggle("stale", isTrouble);
}

function askForSecret(complaint) {
  sessionStorage.removeItem("secret");
  showConnection(complaint, complaint !== "");
  byId("view").replaceChildren();
  byId("legend").hidden = true;
  byId("login").hidden = false;
  byId("secret").focus();
}

async function refresh() {
  const began = performance.now();
  try {
    const headers = { Authorization: `Bearer ${sessionStorage.getItem("secret")}` };
    const response = await fetch("status.json", { headers, signal: AbortSignal.timeout(10000) });
    if (response.status === 401) return askForSecret("That is not this server's secret.");
    const status = await response.json();
    // Drawing would take away the text that the reader is about to copy.
    const isSelecting = !getSelection().isCollapsed;
    if (!isSelecting) draw(status);
    byId("legend").hidden = false;
    showConnection(isSelecting ? "Paused while text is selected" : `Live, ${counted(status.leases, "client")}`, false);
  } catch {
    showConnection("The server does not answer; trying again", true);
  }
  // A large status is asked for less often, to leave the server to its jobs.
  setTimeout(refresh, Math.min(Math.max(1000, 10 * (performance.now() - began)), 10000));
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("secret", encodeURIComponent(byId("secret").value.trim().split("/").pop()));
  byId("secret").value = "";
  byId("login").hidden = true;
  refresh();
});

if (sessionStorage.getItem("secret") === null) askForSecret("");
else refresh();
