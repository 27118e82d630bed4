package main

import (
	"context"
	"errors"
	"net"
	"slices"

	"github.com/waybill-proxy/waybill/proxy/confine"
	"github.com/waybill-proxy/waybill/proxy/gateway"
	"github.com/waybill-proxy/waybill/proxy/policy"
)

func (c *confined) launch(args []string, run *openRun) (exitStatus, error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	// A profile can name a port only on loopback, and the proxy may be elsewhere.
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 1, err
	}
	defer l.Close()
	remote := gateway.Remote{Proxy: *run.settings.Proxy, Trust: run.Trust}
	go remote.Relay(l)
	run.settings.Proxy.Scheme, run.settings.Proxy.Host = "http", l.Addr().String()

	forwardable := func(port uint16) bool { return port != policy.Port(remote.Proxy.Host) }
	if !c.remote {
		link := gateway.Link(c.app.paths, run.Token, func(confine.Plan) ([]confine.Socket, error) { return nil, nil })
		if err := link.Attach(ctx); err != nil {
			return 1, err
		}
		plan := link.Plan()
		if plan == nil {
			return 1, errors.New("the server stopped")
		}
		c.secrets, c.spec.Policies, forwardable = plan.Secrets, append(c.spec.Policies, plan.Files...), link.Forwardable
	}
	spec := c.complete(args, run)
	if err := checkForwards(slices.Concat(spec.Publish, spec.HostPorts), forwardable); err != nil {
		return 1, err
	}
	cmd, err := confine.Command(spec, c.secrets, policy.Port(l.Addr().String()))
	if err != nil {
		return 1, err
	}
	return supervise(cmd)
}
