language: en
intents:
  Switch:
    data:
      - sentences:
          - "<turn> {state} [the] [{room}] (light|lights)"
          - "<turn> [the] [{room}] (light|lights) {state}"
          - "[{room}] lights {state}"
  Timer:
    data:
      - sentences:
          - "set a timer for {minutes} minute[s]"
lists:
  state:
    values:
      - { in: "on", out: true }
      - { in: "off", out: false }
  room:
    values: [kitchen, bedroom, living room]
  minutes:
    range: { from: 1, to: 90 }
expansion_rules:
  turn: "(turn|switch)"
