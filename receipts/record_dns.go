package receipts

// KindDNSRefusal records a name that Waybill's DNS service would not answer. Its
// requested_origin is dns://NAME:53, and is absent for what is no host name.
const KindDNSRefusal Kind = "dns_refusal"
