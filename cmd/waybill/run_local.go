package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/waybill-proxy/waybill/proxy/admin"
	"github.com/waybill-proxy/waybill/proxy/clientenv"
	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/problem"
)

func newOpenRun(run node.LocalRun, proxy url.URL) *openRun {
	proxy.User = url.UserPassword("waybill", run.Token)
	return &openRun{LocalRun: run, settings: clientenv.Settings{Proxy: &proxy, RunID: run.RunID, Direct: run.Direct}}
}

// openLocal opens a run through client. It fails with ErrBusy if the server is stopping.
func (a *app) openLocal(ctx context.Context, client *admin.Client, req node.LocalRunRequest) (*openRun, error) {
	run, err := admin.OpenRun.Call(ctx, client, admin.OpenRunRequest{LocalRunRequest: req, Policy: client.NamedPolicy()})
	if err != nil {
		return nil, err
	}
	if run.Stopping {
		return nil, node.ErrBusy
	}
	for _, note := range run.Notes {
		a.notef("waybill: %s", note)
	}
	return newOpenRun(run, url.URL{Scheme: "http", Host: run.Proxy}), nil
}

// openLeased opens a run that ends with this process at the latest, and starts
// a server for it if none runs.
func (a *app) openLeased(ctx context.Context, flags *runFlags) (run *openRun, err error) {
	req := flags.asRequest(node.MaxRunLifetime)
	lease, err := node.NewLease(a.paths)
	if errors.Is(err, os.ErrPermission) {
		err = problem.Hint(err, "to use a server that another user runs, open the run with --server")
	}
	if err != nil {
		return nil, err
	}
	config := a.client.Config
	err = config.AwaitTurn(ctx, func() error {
		run, err = a.openLocal(ctx, a.client.RunningOnly(), node.LocalRunRequest{RunRequest: req, Learn: flags.learn, Lease: lease.Name()})
		if !errors.Is(err, admin.ErrNoServer) {
			return err
		}
		if err := a.startServer(); err != nil {
			return err
		}
		return node.ErrBusy
	})
	if err != nil {
		lease.Release()
		return nil, err
	}
	run.end = func(ctx context.Context) (node.Summary, error) {
		defer lease.Release()
		ended, err := admin.EndRun.Call(ctx, a.client, admin.EndRunRequest{EndRequest: node.EndRequest{Since: run.OpenedAt}, RunID: run.RunID, Token: run.Token})
		if ended.ServerStops {
			// Whatever comes next may want the port or the folder.
			for patience := time.Now().Add(2 * time.Second); a.paths.ServerRunning() && time.Now().Before(patience); {
				time.Sleep(2 * time.Millisecond)
			}
		}
		return ended.Summary, err
	}
	return run, nil
}

// A startReport is the first line that an on-demand server prints.
type startReport struct {
	Error *problem.Error `json:"error,omitzero"`
}

// startServer returns once an on-demand server is ready, or another has won the
// race. It is a process of its own, since other runs may come to rely on it.
func (a *app) startServer() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	const maxLogBytes = 4 << 20
	mode := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if info, err := os.Stat(a.paths.ServerLog()); err == nil && info.Size() > maxLogBytes {
		mode |= os.O_TRUNC
	}
	log, err := os.OpenFile(a.paths.ServerLog(), mode, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	server := exec.Command(self, "serve", "--on-demand", "--json", "--state", a.paths.State)
	if !a.paths.DefaultPolicy {
		server.Args = append(server.Args, "--policy", a.paths.Policy)
	}
	server.Dir, server.Stderr, server.SysProcAttr = "/", log, &syscall.SysProcAttr{Setsid: true}
	out, err := server.StdoutPipe()
	if err != nil {
		return err
	}
	if err := server.Start(); err != nil {
		return err
	}
	line, _ := bufio.NewReader(out).ReadBytes('\n') // No line means that it has ended.
	var report startReport
	if json.Unmarshal(line, &report) == nil && report.Error == nil {
		go func() { _ = server.Wait() }() // It usually outlasts this process.
		return nil
	}
	err = server.Wait()
	if report.Error != nil {
		return report.Error
	}
	return problem.Hint(fmt.Errorf("the server did not start: %w", err), "see %s", a.paths.ServerLog())
}
