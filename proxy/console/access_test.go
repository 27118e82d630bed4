package console

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestLinksAndSessionsExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAccess()
		prompt, late := a.invite("on-call"), a.invite("auditor")
		if _, ok := a.reviewer(prompt); ok {
			t.Error("a link served as a session")
		}
		time.Sleep(linkLifetime - time.Second)
		session, _ := a.enter(prompt)
		time.Sleep(time.Second)
		if _, ok := a.enter(late); ok {
			t.Error("an expired link signed in")
		}
		time.Sleep(sessionLifetime - 2*time.Second)
		if name, ok := a.reviewer(session); !ok || name != "on-call" {
			t.Errorf("before its end the session is %q, %t", name, ok)
		}
		time.Sleep(time.Second)
		if _, ok := a.reviewer(session); ok {
			t.Error("the session outlived its time")
		}
	})
}
