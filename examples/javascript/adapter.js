// Offers fedpob.js over the JSON-lines protocol of docs/conformance.md.
"use strict";

const readline = require("node:readline");
const lib = require("./fedpob.js");

// For each method: how to build it from a `start` request, and the state to report after each op.
const METHODS = {
  fedpob: {
    parts: ["solo", "agent", "server", "loop"],
    agent: (start, a) => new lib.Agent(start.arms[a], start),
    server: (start) => new lib.Server(start.d),
    start: ["V_last", "t_last"],
    observe: ["W_new", "b_new", "trigger_value"],
    upload: ["W_new", "b_new"],
    download: ["W_sync", "b_sync", "V_last", "t_last"],
  },
  pref: {
    parts: ["agent", "server", "loop"],
    agent: (start, a) => new lib.PrefAgent(start.arms[a], start.theta0, start),
    server: (start) => new lib.PrefServer(start.d, start),
    start: ["theta"],
    download: ["theta", "W_sync"],
  },
  fedone: {
    parts: ["agent", "server"],
    agent: (start) => new lib.FedOneAgent(start.length, start.size, start),
    server: () => new lib.FedOneServer(),
    observe: ["g"],
    download: ["alpha"],
  },
};
const PARTS = Object.keys(METHODS).flatMap((m) => METHODS[m].parts.map((part) => `${m}-${part}`));

let part, method, agents, server; // The current case.

/** The named fields of `source`, without d × d matrices if d > 8 or line 8 if the agent is solo. */
function report(agent, names = [], source = agent) {
  const omit = agent.d > 8 ? ["V", "V_last", "W_new", "W_sync"] : [];
  if (part === "fedpob-solo") omit.push("trigger_value");
  return Object.fromEntries(names.filter((n) => !omit.includes(n)).map((n) => [n, source[n]]));
}

const OPS = {
  hello: () => ({ protocol: 1, parts: PARTS }),
  start(request) {
    part = request.part;
    const [name, role] = part.split("-");
    method = METHODS[name];
    const length = role === "server" ? 0 : request.agents;
    agents = Array.from({ length }, (_, a) => method.agent(request, a));
    server = role === "server" || role === "loop" ? method.server(request) : null;
    return role === "agent" ? { state: report(agents[0], method.start) } : {};
  },
  select({ t, noise }, agent) {
    const choice = agent.select(t, noise);
    return { choice, state: report(agent, Object.keys(agent.seen ?? {}), agent.seen) };
  },
  observe({ t, choice, feedback }, agent) {
    agent.observe(t, choice, feedback);
    const state = report(agent, method.observe);
    return part === "fedpob-agent" ? { sync: agent.wantsSync(), state } : { state };
  },
  upload: (request, agent) => ({ ...agent.upload(), state: report(agent, method.upload) }),
  download(request, agent) {
    agent.download(request.t, request);
    return { state: report(agent, method.download) };
  },
  aggregate: ({ uploads }) => server.aggregate(uploads),
  round: ({ t, feedback }) => lib.playRound(t, agents, server, (a) => feedback[a]),
};

readline.createInterface({ input: process.stdin }).on("line", (line) => {
  let reply;
  try {
    const request = JSON.parse(line);
    reply = OPS[request.op](request, agents?.[request.agent]);
  } catch (error) {
    reply = { error: String(error) };
  }
  process.stdout.write(JSON.stringify(reply) + "\n");
});
