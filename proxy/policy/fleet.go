package policy

import (
	"crypto/sha256"
	"fmt"
	"io"
	"slices"

	"github.com/waybill-proxy/waybill/receipts"
	"go.yaml.in/yaml/v3"
)

// RulesDigest is what the nodes of a fleet should agree on. It stands for the
// file without its comments, its layout and the addresses that it listens on.
func (p *Policy) RulesDigest() string {
	in := func(section, key string) *yaml.Node { return source{p.value(section)}.value(key) }
	sum := sha256.New()
	writeTree(sum, p.node, []*yaml.Node{
		p.value("listen"), in("listen_tls", "address"), in("gateway", "listen"), in("gateway", "dns"),
		in("metrics", "listen"), in("console", "listen"), in("leases", "listen"),
	})
	return receipts.DigestText(sum.Sum(nil))
}

// writeTree writes n in one spelling, less the members whose values are omitted.
func writeTree(w io.Writer, n *yaml.Node, omitted []*yaml.Node) {
	if n == nil {
		return
	}
	fmt.Fprintf(w, "(%d %q %q %t", n.Kind, n.Anchor, n.Value, isNull(n))
	for i, child := range n.Content {
		// In a mapping, i|1 is the value of both a key and itself.
		if n.Kind != yaml.MappingNode || !slices.Contains(omitted, n.Content[i|1]) {
			writeTree(w, child, omitted)
		}
	}
	fmt.Fprint(w, ")")
}
