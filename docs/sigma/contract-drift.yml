title: MCP Tool Differs From Its Approved Manifest
id: 7d3e9c14-86b2-4a7f-b0c9-52e4d1a8f963
status: experimental
description: Waybill stopped a tool call because the live contract, the attestation or the policy version is not the one that was reviewed.
tags:
  - attack.initial-access
  - attack.t1195
logsource:
  product: waybill
detection:
  selection:
    metadata.event_code: [receipt, denials_counted]
    status_code: deny_contract_drift
  condition: selection
fields:
  - api.service.name
  - api.operation
  - actor.user.name
  - status_detail
  - unmapped.capability_check.differences.field
  - metadata.uid
falsepositives:
  - A planned release of the server that nobody has reviewed yet
level: high
