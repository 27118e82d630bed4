title: Server Presented a Key That Is Not Pinned
id: 0b0c6a52-5a0e-4f3c-9d57-3f1f8f6d2a41
status: experimental
description: Waybill stopped a request because the server had a valid certificate with a key that its binding does not pin.
tags:
  - attack.credential-access
  - attack.t1557
logsource:
  product: waybill
detection:
  selection:
    metadata.event_code: [receipt, denials_counted]
    status_detail: pin_mismatch
  condition: selection
fields:
  - dst_endpoint.hostname
  - dst_endpoint.ip
  - unmapped.tls_spki_sha256
  - unmapped.principal
  - metadata.uid
falsepositives:
  - A key was rotated before its pin was added to the policy
level: high
