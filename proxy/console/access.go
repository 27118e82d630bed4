package console

import (
	"crypto/rand"
	"crypto/sha256"
	"maps"
	"sync"
	"time"
)

const (
	linkLifetime    = 5 * time.Minute
	sessionLifetime = 8 * time.Hour
)

// A pass is what a link or a session's cookie stands for.
type pass struct {
	reviewer string
	until    time.Time
}

// passes are kept by the hash of their secret, so that a lookup's time tells nothing of it.
type passes map[[sha256.Size]byte]pass

func (p passes) prune() {
	maps.DeleteFunc(p, func(_ [sha256.Size]byte, old pass) bool { return !time.Now().Before(old.until) })
}

func (p passes) issue(reviewer string, lifetime time.Duration) (secret string) {
	p.prune()
	secret = rand.Text()
	p[sha256.Sum256([]byte(secret))] = pass{reviewer, time.Now().Add(lifetime)}
	return secret
}

func (p passes) holder(secret string) (reviewer string, ok bool) {
	found := p[sha256.Sum256([]byte(secret))]
	return found.reviewer, time.Now().Before(found.until)
}

func (p passes) drop(secret string) { delete(p, sha256.Sum256([]byte(secret))) }

// access knows who is signed in. It is in memory alone, so a restart signs everyone out.
type access struct {
	mu              sync.Mutex
	links, sessions passes
}

func newAccess() *access { return &access{links: passes{}, sessions: passes{}} }

func (a *access) invite(reviewer string) (link string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.links.issue(reviewer, linkLifetime)
}

// enter spends a link on a session.
func (a *access) enter(link string) (session string, ok bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	reviewer, ok := a.links.holder(link)
	if !ok {
		return "", false
	}
	a.links.drop(link)
	return a.sessions.issue(reviewer, sessionLifetime), true
}

func (a *access) reviewer(session string) (string, bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.sessions.holder(session)
}

func (a *access) leave(session string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.sessions.drop(session)
}

func (a *access) clear() (sessions int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.sessions.prune()
	sessions, a.links, a.sessions = len(a.sessions), passes{}, passes{}
	return sessions
}
