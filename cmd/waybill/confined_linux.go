package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/waybill-proxy/waybill/proxy/clientenv"
	"github.com/waybill-proxy/waybill/proxy/confine"
	"github.com/waybill-proxy/waybill/proxy/gateway"
	"github.com/waybill-proxy/waybill/proxy/policy"
)

func (c *confined) launch(args []string, run *openRun) (exitStatus, error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	remote := gateway.Remote{Proxy: *run.settings.Proxy, Trust: run.Trust}
	run.settings.Proxy.Scheme, run.settings.Proxy.Host = "http", confine.ProxyAddress
	spec := c.complete(args, run)
	spec.Replace = systemTrust(run.settings.TrustDir)
	if err := c.warnOfUnfrozen(spec); err != nil {
		return 1, err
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

func (c *confined) warnOfUnfrozen(spec confine.Spec) error {
	if c.app.json { // Standard error is then the summary's.
		return nil
	}
	unfrozen, err := confine.Unfrozen(spec)
	for _, path := range unfrozen {
		c.app.notef("waybill: warning: the command can add files beside the policy %s, "+
			"so it could alter what an editor saves there during the run; give the policy a folder of its own", path)
	}
	return err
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
