package console

import (
	"embed"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/waybill-proxy/waybill/proxy/admin"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/proxy/view"
	"github.com/waybill-proxy/waybill/receipts"
)

const (
	cookieName = "waybill_session"
	maxForm    = 64 << 10
)

//go:embed pages static
var files embed.FS

var headers = map[string]string{
	"Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
	"Cache-Control":                "no-store",
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Referrer-Policy":              "same-origin",
	"X-Content-Type-Options":       "nosniff",
	"X-Frame-Options":              "DENY",
}

func (c *console) handler() http.Handler {
	inside := http.NewServeMux()
	for pattern, handle := range map[string]func(http.ResponseWriter, *http.Request) error{
		"GET /{$}": c.inbox, "GET /decisions": c.decisions, "GET /traffic": c.traffic, "GET /record": c.record,
		"GET /runs": c.runs, "GET /run": c.run, "GET /packet": c.packet, "GET /fleet": c.fleet,
		"GET /manifests": c.manifests, "GET /manifest": c.manifest, "GET /operations": c.operations, "GET /operation": c.operation,
		"POST /approve": c.act(c.approve), "POST /reject": c.act(c.reject), "POST /revoke": c.act(c.revoke), "POST /resolve": c.act(c.resolve),
		"POST /halt": c.act(c.setHalt(true)), "POST /resume": c.act(c.setHalt(false)), "POST /leave": c.leave,
	} {
		inside.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := handle(w, r); err != nil {
				c.fail(w, r, err)
			}
		})
	}

	mux := http.NewServeMux()
	mux.Handle(c.root, c.signedIn(http.StripPrefix(strings.TrimSuffix(c.root, "/"), inside)))
	mux.HandleFunc("GET /enter", c.enter)
	mux.Handle("GET /static/{file}", http.FileServerFS(files))
	mux.HandleFunc("GET /static/style.css", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/css; charset=utf-8")
		_, _ = io.WriteString(w, view.Style) // The browser has left.
	})
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { c.gate(w, "Sign in") })

	guarded := http.MaxBytesHandler(http.NewCrossOriginProtection().Handler(mux), maxForm)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range headers {
			w.Header().Set(name, value)
		}
		if !c.answersTo(r.Host) {
			http.Error(w, "The console does not answer to this name. Open it at a loopback address, or at the policy's console.url.", http.StatusForbidden)
			return
		}
		guarded.ServeHTTP(w, r)
	})
}

func (c *console) cookie(session string, seconds int) *http.Cookie {
	return &http.Cookie{
		Name: cookieName, Value: session, Path: c.root, MaxAge: seconds, HttpOnly: true,
		// Lax lets a link that was sent in a chat sign in. No GET changes anything.
		SameSite: http.SameSiteLaxMode, Secure: c.settings.TLS != nil || c.settings.URL != "",
	}
}

func (c *console) enter(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodHead {
		return
	}
	session, ok := c.access.enter(r.URL.Query().Get("token"))
	if !ok {
		c.gate(w, "This link was used, or has expired")
		return
	}
	http.SetCookie(w, c.cookie(session, int(sessionLifetime.Seconds())))
	http.Redirect(w, r, c.root, http.StatusSeeOther)
}

func (c *console) leave(w http.ResponseWriter, r *http.Request) error {
	for _, cookie := range r.CookiesNamed(cookieName) {
		c.access.leave(cookie.Value)
	}
	http.SetCookie(w, c.cookie("", -1))
	http.Redirect(w, r, "/", http.StatusSeeOther)
	return nil
}

func (c *console) signedIn(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for _, cookie := range r.CookiesNamed(cookieName) {
			if reviewer, ok := c.access.reviewer(cookie.Value); ok {
				next.ServeHTTP(w, r.WithContext(admin.WithActor(r.Context(), reviewer)))
				return
			}
		}
		c.gate(w, "Your session has ended")
	})
}

// gate is the one page for those who are not signed in. It does not reveal the root.
func (c *console) gate(w http.ResponseWriter, title string) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(http.StatusUnauthorized)
	_ = view.Render(w, c.templates, "gate", title) // The browser has left.
}

func (c *console) fail(w http.ResponseWriter, r *http.Request, err error) {
	described, status := problem.From(err), http.StatusConflict
	switch {
	case errors.Is(err, review.ErrNotFound), errors.Is(err, receipts.ErrNotFound):
		status = http.StatusNotFound
	case described.Status == problem.Invalid:
		status = http.StatusBadRequest
	case r.Method == http.MethodGet:
		status = http.StatusServiceUnavailable
	}
	if render(c, w, r, frame{Template: "problem", Title: "That did not work", Code: status}, described) != nil {
		http.Error(w, described.Message, status)
	}
}
