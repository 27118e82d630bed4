//go:build freeze

package main

import (
	"cmp"
	"os"

	"github.com/waybill-proxy/waybill/fixtures/freeze"
	"github.com/waybill-proxy/waybill/proxy/node"
)

func init() {
	node.AddPlugin(freeze.Plugin{File: cmp.Or(os.Getenv("FREEZE_FILE"), "/etc/waybill/freeze")})
}
