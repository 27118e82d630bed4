title: Approved Server Redirected to a Place That Is Not Approved
id: c58f20ab-31d7-4e65-8a1c-e97b04d6f3c2
status: experimental
description: Waybill kept a redirect from the client, because its target is not listed or it went past the hop limit.
tags:
  - attack.exfiltration
logsource:
  product: waybill
detection:
  selection:
    metadata.event_code: receipt
    status_code: [blocked_before_body_send, stopped_at_hop_limit]
  condition: selection
fields:
  - dst_endpoint.hostname
  - unmapped.proposed_host
  - unmapped.principal
  - metadata.uid
falsepositives:
  - A service moved its downloads to a new CDN
level: medium
