package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/proxy/clientenv"
	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/problem"
)

// remoteFlags name a node on another host, and the credential for it.
type remoteFlags struct {
	server, via, credentialFile, rootsFile string
	plaintext                              bool
}

func (f *remoteFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.server, "server", "", "open the run on the node whose proxy port is at `URL`")
	flags.StringVar(&f.credentialFile, "credential-file", "", "with --server: the `FILE` with a runner's credential or an OIDC token (default $"+clientenv.CredentialVariable+")")
	flags.StringVar(&f.rootsFile, "server-ca", "", "with --server: a PEM `FILE` of roots that verify it (default: the system's)")
	flags.StringVar(&f.via, "via", "", "with --server: the proxy `URL` for the run's programs (default: the server's)")
	flags.BoolVar(&f.plaintext, "plaintext", false, "with --server: allow sending the credential to another host without TLS")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if f.server == "" && *f != (remoteFlags{}) {
			return problem.Usagef("--credential-file, --server-ca, --via and --plaintext need --server")
		}
		return nil
	}
}

// openRemote opens a run on another host. If kept, it ends soon after this process does.
func (a *app) openRemote(ctx context.Context, flags *runFlags, kept bool) (*openRun, error) {
	f := flags.remote
	req := flags.asRequest(0)
	server, err := proxyURL("--server", f.server)
	if err != nil {
		return nil, err
	}
	if server.Scheme == "http" && policy.BeyondLoopback(server.Host) && !f.plaintext {
		return nil, problem.Hint(problem.Usagef("the credential and the CA certificate would cross the network to %s unprotected", server.Host),
			"use the node's listen_tls port with https://, or pass --plaintext")
	}
	via := server
	if f.via != "" {
		if via, err = proxyURL("--via", f.via); err != nil {
			return nil, err
		}
	}
	credential, err := f.credential()
	if err != nil {
		return nil, err
	}
	config, roots := new(tls.Config), []byte(nil)
	if f.rootsFile != "" {
		if roots, err = os.ReadFile(f.rootsFile); err != nil {
			return nil, problem.Usage(err)
		}
		roots, _ = policy.Text(roots) // What is not text holds no certificate.
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(roots) {
			return nil, problem.Usagef("%s holds no PEM certificate", f.rootsFile)
		}
	}
	// A bare transport follows no redirect and reads no proxy variable.
	transport := &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}
	opened, err := post[node.OpenedRun](ctx, transport, server.String()+node.OpenRunPath, credential, req)
	if err != nil {
		return nil, err
	}
	if kept {
		request := node.KeepRequest{Secret: rand.Text()}
		keep := func() error {
			_, err := post[struct{}](ctx, transport, server.String()+node.KeepRunPath, opened.Token, request)
			return err
		}
		if err := keep(); err != nil {
			return nil, err
		}
		go func() {
			for range time.Tick(node.KeepGrace / 10) {
				_ = keep() // The next one may get through. If none does, the run's requests say that it has ended.
			}
		}()
	}
	if via.Scheme == "https" {
		opened.Trust += string(roots)
	}
	run := newOpenRun(node.LocalRun{OpenedRun: opened}, via)
	run.end = func(ctx context.Context) (node.Summary, error) {
		return post[node.Summary](ctx, transport, server.String()+node.EndRunPath, opened.Token, node.EndRequest{Since: opened.OpenedAt})
	}
	return run, nil
}

// proxyURL reads a URL that names a host and a port and nothing more.
func proxyURL(flag, text string) (url.URL, error) {
	origin, target, err := policy.ParseURL(text)
	if err != nil || origin.Scheme == policy.TCP || strings.Trim(target, "/") != "" {
		return url.URL{}, problem.Usagef("%s takes a URL such as https://egress.example:8443", flag)
	}
	return url.URL{Scheme: string(origin.Scheme), Host: net.JoinHostPort(string(origin.Host), fmt.Sprint(origin.Port))}, nil
}

func (f remoteFlags) credential() (string, error) {
	text := []byte(os.Getenv(clientenv.CredentialVariable))
	if f.credentialFile != "" {
		var err error
		if text, err = os.ReadFile(f.credentialFile); err != nil {
			return "", problem.Usage(err)
		}
		text, _ = policy.Text(text) // What is not text is no credential.
	}
	credential := string(bytes.TrimSpace(text))
	if credential == "" || strings.ContainsAny(credential, "\r\n\x00") {
		return "", problem.Usagef("--server needs a runner's credential or an OIDC token, on one line, in --credential-file or $%s", clientenv.CredentialVariable)
	}
	return credential, nil
}

func post[Result, Request any](ctx context.Context, transport *http.Transport, address, bearer string, request Request) (result Result, err error) {
	const timeout, maxAnswerBytes = time.Minute, 16 << 20
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	body, err := json.Marshal(request)
	if err != nil {
		return result, problem.Usage(err)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return result, err
	}
	req.Header.Set("Authorization", "Bearer "+bearer)
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return result, fmt.Errorf("reach %s: %w", req.URL.Host, err)
	}
	defer resp.Body.Close()
	answer := io.LimitReader(resp.Body, maxAnswerBytes)
	var refusal problem.Error
	switch {
	case resp.StatusCode == http.StatusOK && json.UnmarshalRead(answer, &result) == nil:
		return result, nil
	case json.UnmarshalRead(answer, &refusal) == nil && (refusal.Status == problem.Refused || refusal.Status == problem.Invalid):
		return result, &refusal
	}
	return result, problem.Hint(fmt.Errorf("%s answered %s, and not as Waybill would", req.URL.Host, resp.Status), "check that --server names the proxy port")
}
