package node

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/problem"
)

// The paths at which the proxy port opens, keeps and ends a remote run.
const (
	OpenRunPath = "/v1/runs"
	KeepRunPath = "/v1/runs/keep"
	EndRunPath  = "/v1/runs/end"
)

// KeepGrace is how long a remote run outlasts the last word from its keeper.
const KeepGrace = 5 * time.Minute

// A KeepRequest ties a remote run to the one process that knows Secret.
type KeepRequest struct {
	Secret string `json:"secret"`
}

// direct serves requests that are addressed to the proxy port itself. Anyone
// who can connect reaches it, so it has nothing secret and nothing of the admin API.
func (n *Node) direct() http.Handler {
	mux, runners := http.NewServeMux(), new(runners)
	mux.HandleFunc("GET /ca.pem", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/x-pem-file")
		_, _ = w.Write(n.ca.PEM())
	})
	mux.HandleFunc("GET /proxy.pac", servePAC)
	mux.HandleFunc("GET /wpad.dat", servePAC)
	mux.HandleFunc("POST "+OpenRunPath, func(w http.ResponseWriter, r *http.Request) { n.openRemoteRun(w, r, runners) })
	mux.HandleFunc("POST "+KeepRunPath, n.inRun(n.keepRemoteRun))
	mux.HandleFunc("POST "+EndRunPath, n.inRun(n.endRemoteRun))
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "This is Waybill's proxy port: set HTTPS_PROXY to it. Its CA certificate is at /ca.pem.", http.StatusBadRequest)
	})
	return mux
}

// servePAC names the proxy as the client just did, with no way round it.
func servePAC(w http.ResponseWriter, r *http.Request) {
	kind, scheme := "PROXY", policy.HTTP
	if r.TLS != nil {
		kind, scheme = "HTTPS", policy.HTTPS
	}
	host, port, err := policy.ParseAuthority(r.Host, scheme.DefaultPort())
	if err != nil {
		http.Error(w, "The Host header is not a host and a port.", http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/x-ns-proxy-autoconfig")
	fmt.Fprintf(w, "function FindProxyForURL(url, host) {\n  return %q;\n}\n", kind+" "+net.JoinHostPort(string(host), strconv.Itoa(int(port))))
}

func (n *Node) openRemoteRun(w http.ResponseWriter, r *http.Request, runners *runners) {
	p := n.Proxy.Policy()
	peer, _ := netip.ParseAddrPort(r.RemoteAddr) // No range admits the zero address.
	caller, err := runners.identify(r.Context(), n, p, peer.Addr(), bearer(r))
	if err != nil {
		n.refusals.Warn().Err(err).Stringer("client", peer.Addr()).Msg("refused to open a run")
		refuse(w, http.StatusUnauthorized, problem.Hint(fmt.Errorf("the credential opens no run from %s", peer.Addr()),
			"check runner_credential_file or oidc, and from, under `clients` in the node's policy; the node's log has the cause"))
		return
	}
	req, err := readJSON[RunRequest](r)
	if err != nil {
		refuse(w, http.StatusBadRequest, err)
		return
	}
	if req.Principal != "" && req.Principal != caller.Principal || req.Tenant != "" && req.Tenant != caller.Tenant {
		refuse(w, http.StatusForbidden, fmt.Errorf("this credential opens runs only as principal %q in tenant %q", caller.Principal, caller.Tenant))
		return
	}
	who := policy.Caller{Principal: caller.Principal, Tenant: caller.Tenant, Address: caller.Address}
	run, err := n.openRun(r.Context(), p, who, req, maxRemoteLifetime)
	answer(w, run, err)
}

// inRun admits requests that bear the token of an open run.
func (n *Node) inRun(serve func(http.ResponseWriter, *http.Request, *policy.Caller)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if run, err := n.review.Run(r.Context(), bearer(r)); err != nil {
			refuse(w, http.StatusUnauthorized, err)
		} else {
			serve(w, r, run)
		}
	}
}

func (n *Node) keepRemoteRun(w http.ResponseWriter, r *http.Request, run *policy.Caller) {
	req, err := readJSON[KeepRequest](r)
	if !run.Address.IsValid() {
		err = errors.New("this run was opened on the node itself")
	}
	if err == nil {
		err = n.review.KeepRun(r.Context(), bearer(r), req.Secret, KeepGrace)
	}
	answer(w, struct{}{}, err)
}

func (n *Node) endRemoteRun(w http.ResponseWriter, r *http.Request, run *policy.Caller) {
	var summary Summary
	req, err := readJSON[EndRequest](r)
	if err == nil {
		err = n.FinishRun(r.Context(), bearer(r))
	}
	if err == nil {
		summary, err = n.Summarize(r.Context(), run.RunID, req.Since, run)
	}
	answer(w, summary, err)
}

func bearer(r *http.Request) string {
	scheme, credential, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(credential)
}

func answer[T any](w http.ResponseWriter, result T, err error) {
	switch {
	case err == nil:
		writeJSON(w, http.StatusOK, result)
	case problem.From(err).Status == problem.Invalid:
		refuse(w, http.StatusBadRequest, err)
	default:
		refuse(w, http.StatusConflict, err)
	}
}

func refuse(w http.ResponseWriter, status int, err error) {
	if status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", `Bearer realm="waybill"`)
	}
	writeJSON(w, status, problem.From(err))
}

// readJSON takes an empty body as the zero value.
func readJSON[T any](r *http.Request) (value T, err error) {
	body, err := io.ReadAll(r.Body)
	if err == nil && len(body) > 0 {
		err = json.Unmarshal(body, &value, json.RejectUnknownMembers(true))
	}
	if err != nil {
		return value, problem.Usagef("read the request: %w", err)
	}
	return value, nil
}

func writeJSON[T any](w http.ResponseWriter, status int, value T) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.MarshalWrite(w, value) // The client may have left.
}
