package store_test

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/waybill-proxy/waybill/fixtures/testkit"
	"github.com/waybill-proxy/waybill/proxy/review/store"
)

func openBolt(t *testing.T, path string) *store.Bolt {
	s := testkit.Must(store.OpenBolt(path, time.Now))(t)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// abandoned copies a store's files as a killed process would leave them.
func abandoned(t *testing.T, path string) string {
	dir := t.TempDir()
	testkit.Check(t, os.CopyFS(dir, os.DirFS(filepath.Dir(path))))
	return filepath.Join(dir, filepath.Base(path))
}

func holds(t *testing.T, r store.Reader, want map[string]string, from, to string, limit int) {
	t.Helper()
	expected := slices.DeleteFunc(slices.Sorted(maps.Keys(want)), func(name string) bool { return name < from || name >= to })
	expected = expected[:min(len(expected), limit)]
	if !slices.EqualFunc(testkit.Must(r.Scan("t", from, to, limit))(t), expected, func(e store.Entry, name string) bool {
		return e.Name == name && string(e.Value) == want[name]
	}) {
		t.Fatalf("from %q to %q it has %q, want %q with their values", from, to, names(t, r, from, to, limit), expected)
	}
	got, expectedValue := testkit.Must(r.Get(key(from)))(t), want[from]
	if _, there := want[from]; there != (got != nil) || string(got) != expectedValue {
		t.Fatalf("%q has %.20q, want %.20q", from, got, expectedValue)
	}
}

// The values fill the journal's ring several times, and a few are too large for it.
func TestABusyStoreHoldsWhatWasCommittedAfterACrashAndInACopy(t *testing.T) {
	path, random, want := filepath.Join(t.TempDir(), "review.db"), rand.New(rand.NewPCG(1, 2)), map[string]string{}
	s, crashesWithJournal := openBolt(t, path), 0
	name := func() string { return fmt.Sprintf("n \n\x00%02d", random.IntN(60)) }
	whole := func(s *store.Bolt) {
		t.Helper()
		testkit.Check(t, s.View(t.Context(), nil, func(r store.Reader) error { holds(t, r, want, "n", store.End, 100); return nil }))
	}
	for step := 1; step <= 600; step++ {
		testkit.Check(t, s.Update(t.Context(), nil, func(w store.Writer) error {
			for range 1 + random.IntN(4) {
				e := store.Entry{Key: key(name())}
				if delete(want, e.Name); random.IntN(4) > 0 {
					e.Value = bytes.Repeat(fmt.Append(nil, []string{"{ ", "{\n", "{\x00", ""}[random.IntN(4)], step), random.IntN(3)*4000)
				}
				if step%250 == 0 {
					e.Value = make([]byte, 1<<20)
				}
				if e.Value != nil {
					want[e.Name] = string(e.Value)
				}
				testkit.Check(t, w.Put(e))
			}
			holds(t, w, want, name(), name(), 1+random.IntN(20))
			return nil
		}))
		if step%50 == 10 {
			crashed := abandoned(t, path)
			if _, err := os.Stat(crashed + ".journal"); err == nil {
				crashesWithJournal++
			}
			whole(openBolt(t, crashed))
		}
	}
	if crashesWithJournal < 6 {
		t.Errorf("only %d crashes met a journal", crashesWithJournal)
	}
	copied := testkit.Must(os.Create(filepath.Join(t.TempDir(), "copy.db")))(t)
	defer copied.Close()
	testkit.Must(s.WriteTo(copied))(t)
	whole(openBolt(t, copied.Name()))
}

func busyStore(t *testing.T) (s *store.Bolt, path string) {
	path = filepath.Join(t.TempDir(), "review.db")
	s = openBolt(t, path)
	for i := range 30 {
		testkit.Check(t, s.Write(t.Context(), []store.Entry{{Key: key("n"), Value: fmt.Append(nil, i)}}))
	}
	return s, path
}

func TestAStoreIsRefusedWithoutItsJournalAndNeedsNoneOnceClosed(t *testing.T) {
	s, path := busyStore(t)
	crashed := abandoned(t, path)
	testkit.Check(t, os.Remove(crashed+".journal"))
	if _, err := store.OpenBolt(crashed, time.Now); err == nil || !strings.Contains(err.Error(), "review.db.journal") {
		t.Errorf("a store that has lost its journal gave %v", err)
	}
	testkit.Check(t, s.Close())
	testkit.Equal(t, "files left", len(testkit.Must(os.ReadDir(filepath.Dir(path)))(t)), 1)
	testkit.Check(t, openBolt(t, path).View(t.Context(), nil, func(r store.Reader) error {
		holds(t, r, map[string]string{"n": "29"}, "n", store.End, 10)
		testkit.Equal(t, "format", string(testkit.Must(r.Get(store.Key{Table: "format", Name: "version"}))(t)), "1")
		return nil
	}))
}

func TestAReaderMissesNoCommitWhileTheJournalMovesToTheFile(t *testing.T) {
	s, _ := busyStore(t)
	const last = 300
	var committed atomic.Int64
	var reading sync.WaitGroup
	reading.Go(func() {
		for n := int64(0); n < last && !t.Failed(); {
			n = committed.Load()
			_ = s.View(t.Context(), nil, func(r store.Reader) error {
				if value, _ := r.Get(key(fmt.Sprint(n))); n > 0 && value == nil {
					t.Errorf("commit %d is missing", n)
				}
				return nil
			})
		}
	})
	for n := int64(1); n <= last; n++ {
		if err := s.Write(t.Context(), []store.Entry{{Key: key(fmt.Sprint(n)), Value: make([]byte, 32<<10)}}); err != nil {
			t.Error(err)
		}
		committed.Store(n)
	}
	reading.Wait()
}
