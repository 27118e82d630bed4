package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/waybill-proxy/waybill/proxy/clientenv"
	"github.com/waybill-proxy/waybill/proxy/confine"
	"github.com/waybill-proxy/waybill/proxy/gateway"
	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/policy"
)

func (c *confined) launch(args []string, run *openRun) (exitStatus, error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	remote := gateway.Remote{Proxy: *run.settings.Proxy, Trust: run.Trust}
	run.settings.Proxy.Scheme, run.settings.Proxy.Host = "http", confine.ProxyAddress
	spec := c.complete(args, run)
	spec.Replace = systemTrust(run.settings.TrustDir)
	if !c.remote {
		exposure, err := node.NewExposure(c.app.paths)
		if err != nil {
			return 1, err
		}
		spec.Exposed = exposure.Add
		defer c.closeExposure(exposure)
	}
	sandbox, err := confine.New(spec)
	if err != nil {
		return 1, err
	}
	defer sandbox.Close()

	forwardable := func(port uint16) bool { return port != policy.Port(remote.Proxy.Host) }
	if c.remote {
		var sockets []confine.Socket
		if sockets, err = sandbox.Apply(confine.Plan{Secrets: c.secrets, Ports: gateway.RemotePorts, Renew: true}); err == nil {
			err = remote.Serve(ctx, sockets)
		}
	} else {
		link := gateway.Link(c.app.paths, run.Token, sandbox.Apply)
		err, forwardable = link.Attach(ctx), link.Forwardable
	}
	if err == nil {
		err = checkForwards(spec.HostPorts, forwardable)
	}
	if err != nil {
		return 1, err
	}
	status, err := sandbox.Run(forwardable)
	return exitStatus(status), err
}

func (c *confined) closeExposure(exposure *node.Exposure) {
	inDoubt, err := exposure.Close()
	if len(inDoubt) > 0 {
		err = fmt.Errorf("%w; `waybill reload` shows what changed, and asks whether to accept it", node.ReplacedError(inDoubt))
	}
	if err != nil && !c.app.json { // With --json, standard error is the summary's.
		c.app.notef("waybill: %s", err)
	}
}

// systemTrust maps the files of roots that programs read unasked to the run's own, in dir.
func systemTrust(dir string) map[string]string {
	replace := map[string]string{}
	for _, path := range clientenv.SystemBundles {
		replace[path] = filepath.Join(dir, clientenv.BundleFile)
	}
	stores := []string{"/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts", filepath.Join(os.Getenv("JAVA_HOME"), "lib/security/cacerts")}
	if java, err := exec.LookPath("java"); err == nil {
		if java, err = filepath.EvalSymlinks(java); err == nil {
			stores = append(stores, filepath.Join(java, "../../lib/security/cacerts"))
		}
	}
	for _, path := range stores {
		replace[path] = filepath.Join(dir, clientenv.JavaFile)
	}
	return replace
}
