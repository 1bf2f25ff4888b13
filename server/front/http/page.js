// Asks for status.json again and again, and draws it. Users' text enters the page only as text nodes.
"use strict";

const MOST_LABELLED_JOBS = 48;
const MOST_LANES = 32;
const MOST_LARGE_SQUARES = 1024;
const MOST_LOSSES = 8;
const MOST_MISSING_JOBS = 4096;
const MOST_ROWS = 100;
const FRESH_FAILURE_MS = 24 * 3600 * 1000;

let pointer = null;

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

const awaitsRestart = (group) => group.ended_ms === null && group.steps[0]?.state === "failed";
const hasManySteps = (group) => group.held || group.restarts > 0 || group.steps.length > 1 || awaitsRestart(group);
const isUnderWay = (step) => step.state === "running" || step.state === "ending";
const isHandedOver = (jobOrStep) => jobOrStep.activity === "handed over";
const isInTrouble = (job) =>
  !isHandedOver(job) && (job.state === "unreachable" || job.state === "failed" || job.interrupted_by !== null);

/** The text appears beside the pointer. A title would not, since each drawing replaces the element under it. */
function withHint(made, text) {
  made.dataset.hint = printable(text);
  return made;
}

function showHint() {
  const text = pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest("[data-hint]")?.dataset.hint;
  const hint = byId("hint");
  hint.hidden = !text;
  if (!text) return;
  hint.textContent = text;
  hint.style.left = `${Math.max(Math.min(pointer.x + 12, innerWidth - hint.offsetWidth - 24), 0)}px`;
  hint.style.top = `${Math.min(pointer.y + 16, innerHeight - hint.offsetHeight)}px`;
}

function jobName(member) {
  return member.job.index === null ? member.client.host : `${member.job.index} · ${member.client.host}`;
}

function jobState(group, job, now) {
  const hasTime = group.ended_ms === null && job.deadline_ms !== null && job.left_ms === null;
  return `${job.activity}${hasTime ? `, ${duration(job.deadline_ms - now)} left` : ""}`;
}

function jobHint(group, job, now) {
  const batchJob = job.job.scheduler_job && `batch job ${job.job.scheduler_job}`;
  const arrival = `arrived ${clock(job.arrived_ms)}`;
  const facts = [jobName(job), job.client.program, batchJob, arrival, jobState(group, job, now), job.notice];
  return facts.filter(Boolean).join(", ");
}

/** The index of each job that has yet to come, or null for one whose index is not known. */
function missingJobs(group) {
  const count = Math.min(group.missing_jobs + (group.held ? group.vacancies : 0), MOST_MISSING_JOBS);
  if (group.first_index === null) {
    const lost = group.members.filter((job) => job.state === "failed").length;
    return Array(Math.max(count - lost, 0)).fill(null);
  }
  const present = new Set(group.members.map(({ job }) => job.index));
  const indices = [];
  for (let index = group.first_index; indices.length < count; ++index) {
    if (!present.has(index)) indices.push(index);
  }
  return indices;
}

const missingName = (index) => (index === null ? "another job" : `index ${index}`);

/** `spans` has a class, a start and an end for each bar. */
function lane(spans, start, end) {
  const percent = (ms) => `${(100 * ms) / Math.max(end - start, 1)}%`;
  const bars = spans.map(([name, from, to]) => {
    const bar = element("div", name);
    const left = Math.min(Math.max(from, start), end);
    bar.style.left = percent(left - start);
    bar.style.width = percent(Math.max(Math.min(to, end) - left, 0));
    return bar;
  });
  return element("div", "lane", ...bars);
}

/**
 * What the hosts of a group with many steps have done, as phases with a class and a start. The status does not tell
 * which hosts a step has had, so for a time in which steps left room it is only known that a host "may be idle".
 */
function usage(group) {
  if (!hasManySteps(group)) return [];
  const steps = group.steps.filter((step) => step.started_ms !== null);
  const slots = group.members.reduce((sum, { state, job }) => sum + (state === "failed" ? 0 : job.slots), 0);
  const changes = steps.flatMap(({ started_ms: from, ended_ms: to, members, ranks }) => {
    const present = group.members.filter((job) => job.seated_ms < (to ?? Infinity) && (job.left_ms ?? Infinity) > from);
    const load = group.held && members < present.length ? ranks : Math.max(slots, 1);
    return [[from, load], ...(to === null ? [] : [[to, -load]])];
  });
  // The server forgets old steps, and then nothing is known of the time before the first that it has.
  const phases = [[group.steps.at(-1)?.number > group.steps.length ? "unknown" : "idle", 0]];
  let load = 0;
  for (const [ms, change] of changes.sort(([a], [b]) => a - b)) {
    load += change;
    const name = load === 0 ? "idle" : load < slots ? "may be idle" : "running";
    if (name !== phases.at(-1)[0]) phases.push([name, ms]);
  }
  return phases;
}

/** Each phase lasts until the next one. */
function jobLane(group, member, start, end) {
  const { seated_ms: seated, staged_ms: staged, wired_up_ms: wiredUp } = member;
  const left = member.left_ms ?? end;
  const ofOnlyStep = [
    ["staging", staged === null ? null : seated],
    ["wire-up", wiredUp === null ? null : (staged ?? seated)],
    ["running", wiredUp ?? staged ?? seated],
    ["exit", isInTrouble(member) || group.state === "failed" ? null : member.exiting_ms],
  ];
  const ofManySteps = group.usage
    .filter(([, from], i) => seated !== null && from < left && (group.usage[i + 1]?.[1] ?? end) > seated)
    .map(([name, from]) => [name, Math.max(from, seated)]);
  const later = hasManySteps(group) ? ofManySteps : ofOnlyStep.filter(([, from]) => from !== null);
  const phases = [["waiting", member.arrived_ms], ...later];
  const spans = phases.map(([name, from], i) => [name, from, phases[i + 1]?.[1] ?? left]);
  if (isInTrouble(member) && spans.length > 1) spans.at(-1)[0] = "failed";
  return withHint(lane(spans, start, end), jobHint(group, member, end));
}

function stepRow(group, start, end) {
  const steps = hasManySteps(group) ? group.steps.filter((step) => step.started_ms !== null) : [];
  if (!steps.length) return [];
  const colourOf = (step) => (isHandedOver(step) ? "finished" : step.cause ? "failed" : step.state);
  const spans = steps.map((step) => [colourOf(step), step.started_ms, step.ended_ms ?? end]);
  const bars = lane(spans, start, end);
  bars.classList.add("steps");
  steps.forEach((step, i) => withHint(bars.children[i], `${step.title}, ${step.program}: ${step.activity}`));
  return [element("span", "", group.held ? "steps" : "attempts"), bars, element("span", "")];
}

/** A small group has a row for each job. A large one has rows for those in trouble or missing, and a sample. */
function timeline(group, now) {
  const jobs = [...group.members, ...group.late_jobs].sort((a, b) => a.arrived_ms - b.arrived_ms);
  const [start, end] = [group.began_ms ?? jobs[0].arrived_ms, group.ended_ms ?? now];
  const marks = [clock(start), `← ${duration(end - start)} →`, clock(end)];
  const axis = element("div", "axis", ...marks.map((text) => element("span", "", text)));
  const isLarge = jobs.length > MOST_LABELLED_JOBS;
  const jobRow = (job) => [
    element("span", "job", jobName(job)),
    jobLane(group, job, start, end),
    element("span", isInTrouble(job) ? "failed" : "", jobState(group, job, now)),
  ];
  const missingRow = (index) => [
    element("span", "job", missingName(index)),
    element("div", "lane missing"),
    element("span", "", "missing"),
  ];
  const cells = [
    ...jobs.filter(isInTrouble).slice(0, MOST_MISSING_JOBS).flatMap(jobRow),
    ...(isLarge ? [] : jobs.filter((job) => !isInTrouble(job)).flatMap(jobRow)),
    ...missingJobs(group).flatMap(missingRow),
    ...stepRow(group, start, end),
  ];
  if (isLarge) {
    const step = Math.ceil(jobs.length / MOST_LANES);
    const sample = jobs.filter((_, i) => i % step === 0 || i === jobs.length - 1);
    const lanes = element("div", "", ...sample.map((job) => jobLane(group, job, start, end)));
    cells.unshift(element("span", "", counted(jobs.length, "job")), lanes, element("span", ""));
  }
  const chart = element("div", "timeline", ...cells, axis);
  chart.dataset.group = group.name;
  return isLarge ? [hostMap(group, now), chart] : [chart];
}

/** A square for each job, in rank order. */
function hostMap(group, now) {
  const square = (job) => {
    const state = isInTrouble(job) ? "failed" : group.state === "failed" ? "idle" : job.activity;
    return [job.job.index, withHint(element("div", state), jobHint(group, job, now))];
  };
  const gap = (index) => [index, withHint(element("div", "missing"), `${missingName(index)}, missing`)];
  const squares = [...group.members.map(square), ...missingJobs(group).map(gap), ...group.late_jobs.map(square)];
  if (group.first_index !== null) squares.sort(([a], [b]) => a - b);
  const map = element("div", squares.length > MOST_LARGE_SQUARES ? "map small" : "map");
  for (const [, made] of squares) map.append(made);
  return map;
}

function table(headings, entries, cellsOf) {
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell ?? "-")));
  const rows = entries.slice(0, MOST_ROWS).map((entry) => row("td", cellsOf(entry)));
  const rest = entries.length > MOST_ROWS ? [element("p", "", `and ${entries.length - MOST_ROWS} more`)] : [];
  return rows.length ? [element("table", "", row("th", headings), ...rows), ...rest] : [];
}

/** Ascending numbers as "1-4,6". */
function ranges(numbers) {
  const firsts = numbers.filter((number, i) => numbers[i - 1] !== number - 1);
  const lasts = numbers.filter((number, i) => numbers[i + 1] !== number + 1);
  return firsts.map((first, i) => (first === lasts[i] ? first : `${first}-${lasts[i]}`)).join(",");
}

/** Steps that failed alike have the same key. Which rank and host is the first to fail is often chance. */
function foldingKey(step) {
  if (step.state !== "failed" || !step.cause) return step;
  const { kind, signal, exit_status: status, host, text } = step.cause;
  const words = `${step.title} ${text.replace(` on ${host}`, "")}`.replace(/\d+/g, "");
  return JSON.stringify([step.program, step.ranks, step.activity, kind, signal, status, words, step.losses]);
}

const silenceOf = ({ silent_ms: ms }) => (ms ? `silent for ${duration(ms).replace(/m\d+s$/, "m")}` : "");

function lossesOf({ losses }) {
  if (!losses?.length) return "";
  const rest = losses.length > MOST_LOSSES ? `; and ${losses.length - MOST_LOSSES} more` : "";
  return `lost: ${losses.slice(0, MOST_LOSSES).join("; ")}${rest}`;
}

/** One row for `steps`, which have the same key and begin with the newest. */
function stepCells(steps, now) {
  const [step] = steps;
  const isFolded = steps.length > 1;
  const numbers = steps.map(({ title }) => Number(title.split(" ").at(-1))).reverse();
  const times = steps.map((one) => (one.ended_ms ?? now) - (one.started_ms ?? one.ordered_ms));
  const isVaried = steps.some(({ cause }) => cause?.text !== step.cause?.text);
  const cause = step.cause && `${isVaried ? "the last: " : ""}${step.cause.text}`;
  return [
    isFolded ? step.title.replace(/ \d+$/, `s ${ranges(numbers)}`) : step.title,
    step.program,
    step.ranks || "all",
    isFolded ? `${step.activity} ${steps.length} times` : [step.activity, silenceOf(step)].filter(Boolean).join(", "),
    [...new Set([Math.min(...times), Math.max(...times)].map(duration))].join(" to "),
    [cause, lossesOf(step)].filter(Boolean).join(" · ") || null,
  ];
}

/** Steps under way, then queued ones, then those that have ended; among equals the newest first. */
function stepTable(group, now) {
  const urgency = (step) => (isUnderWay(step) ? 0 : step.state === "queued" ? 1 : 2);
  const isNoteworthy = (step) => silenceOf(step) || lossesOf(step);
  const steps = hasManySteps(group) || group.steps.some(isNoteworthy) ? [...group.steps].reverse() : [];
  steps.push(...group.scripts.filter((script) => isUnderWay(script) && isNoteworthy(script)));
  const rows = new Map();
  for (const step of steps.sort((a, b) => urgency(a) - urgency(b))) {
    const key = foldingKey(step);
    rows.set(key, [...(rows.get(key) ?? []), step]);
  }
  return table(["", "Program", "Ranks", "State", "Time", "Cause"], [...rows.values()], (row) => stepCells(row, now));
}

function heading(name, state, isTrouble) {
  return element("h2", "", name, " ", element("span", `state ${isTrouble ? "failed" : state}`, state));
}

const advice = (name) => element("p", "quiet", element("code", "", `rdv why ${name}`), " says more");

/** How rdv asks for the hosts of the group's open submission, and when the scheduler expects them. */
function plan(submission, now) {
  const start = submission?.expected_start_ms > now && `expected to start in ${duration(submission.expected_start_ms - now)}`;
  const clauses = [submission?.plan && `plan: ${submission.plan}`, start].filter(Boolean);
  return clauses.length ? [element("p", "plan", clauses.join(" · "))] : [];
}

function groupSection(group, submission, now) {
  const hasFailed = group.state === "failed";
  const isTrouble = group.trouble.length > 0;
  const isAtWork = !hasManySteps(group) || [...group.steps, ...group.scripts].some(isUnderWay);
  const isIdle = group.state === "running" && !isAtWork;
  const state = `${isIdle ? "idle" : group.state}${isTrouble && !hasFailed ? ", in trouble" : ""}`;
  const trouble = group.trouble.map((line) => element("p", "cause", line));
  const lines = hasFailed ? [`failed ${duration(now - group.ended_ms)} ago`, ...group.summary.slice(1)] : group.summary;
  const summary = element("p", "", lines.join(" · "));
  const chart = group.members.length ? timeline({ ...group, usage: usage(group) }, now) : [];
  const words = [...trouble, summary, ...plan(submission, now), ...(isTrouble ? [advice(group.name)] : [])];
  const parts = [heading(group.name, state, isTrouble), ...words, ...chart];
  const isAlarming = isTrouble && now - (group.ended_ms ?? now) < FRESH_FAILURE_MS;
  return element("section", isAlarming ? "group trouble" : "group", ...parts, ...stepTable(group, now));
}

function queuedSection({ name, submitted_ms: submitted }, submission, now) {
  const text = `submitted ${duration(now - submitted)} ago; none of its jobs is at the server`;
  const words = [element("p", "", text), ...plan(submission, now), advice(name)];
  return element("section", "group", heading(name, "queued", false), ...words);
}

/** What goes on, with trouble first; what is queued; failures; what has finished. The last to end comes first. */
function groupSections(groups, queued, submissions, now) {
  const urgency = (group) => {
    if (group.ended_ms === null) return group.trouble.length ? 0 : 1;
    return group.state === "failed" ? 3 : 4;
  };
  const isQueued = new Set(queued.map(({ name }) => name));
  const entries = [
    ...groups.filter(({ name }) => !isQueued.has(name)).map((group) => [urgency(group), group, groupSection]),
    ...queued.map((group) => [2, group, queuedSection]),
  ];
  entries.sort(([a, first], [b, second]) => a - b || (second.ended_ms ?? 0) - (first.ended_ms ?? 0));
  const open = new Map(submissions.filter(({ state }) => state === "open").map((one) => [one.group, one]));
  return entries.map(([, group, sectionOf]) => sectionOf(group, open.get(group.name), now));
}

function tableSections(headings, entries, cellsOf) {
  const shown = entries.filter(({ name }) => !name.startsWith("rdv/") || name.startsWith("rdv/hydra/"));
  return shown.length ? [element("section", "", ...table(headings, shown, cellsOf))] : [];
}

function draw({ groups, queued_groups: queued, submissions, names, fences, now_ms: now }) {
  const ago = (ms) => `${duration(now - ms)} ago`;
  const sections = [
    ...groupSections(groups, queued, submissions, now),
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
  const charts = () => [...document.querySelectorAll(".timeline")];
  const scrolled = new Map(charts().map((chart) => [chart.dataset.group, chart.scrollTop]));
  byId("view").replaceChildren(...(sections.length ? sections : [nothing]));
  for (const chart of charts()) chart.scrollTop = scrolled.get(chart.dataset.group) ?? 0;
  showHint();
}

function showConnection(text, isTrouble) {
  byId("connection").textContent = text;
  byId("connection").classList.toggle("trouble", isTrouble);
  byId("view").classList.toggle("stale", isTrouble);
}

function askForToken(complaint) {
  sessionStorage.removeItem("token");
  showConnection(complaint, complaint !== "");
  byId("view").replaceChildren();
  byId("legend").hidden = true;
  byId("login").hidden = false;
  byId("token").focus();
}

async function refresh() {
  const began = performance.now();
  try {
    const headers = { Authorization: `Bearer ${sessionStorage.getItem("token")}` };
    const response = await fetch("status.json", { headers, signal: AbortSignal.timeout(10000) });
    if (response.status === 401) return askForToken("That is not this server's token.");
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
  const token = byId("token").value.trim();
  byId("token").value = "";
  // Anything else may be the server's secret, which must not be sent without encryption.
  if (!/^ro-[0-9a-f]+$/.test(token)) return askForToken("That is not a read-only token, which begins with ro-.");
  sessionStorage.setItem("token", token);
  byId("login").hidden = true;
  refresh();
});

document.addEventListener("mousemove", (event) => {
  pointer = { x: event.clientX, y: event.clientY };
  showHint();
});

// `rdv web` puts the token in the URL's fragment, which a browser never sends over the network.
if (location.hash.length > 1) {
  sessionStorage.setItem("token", encodeURIComponent(location.hash.slice(1)));
  history.replaceState(null, "", location.pathname);
}
if (sessionStorage.getItem("token") === null) askForToken("");
else refresh();
