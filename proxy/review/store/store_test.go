package store_test

import (
	"errors"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/waybill-proxy/waybill/fixtures/testkit"
	"github.com/waybill-proxy/waybill/proxy/review/store"
)

func key(name string) store.Key { return store.Key{Table: "t", Name: name} }

func names(t *testing.T, r store.Reader, from, to string, limit int) (found []string) {
	entries, err := r.Scan("t", from, to, limit)
	testkit.Check(t, err)
	for _, e := range entries {
		found = append(found, e.Name)
	}
	return found
}

// conform takes two handles on one store.
func conform(t *testing.T, a, b store.Store) {
	ctx := t.Context()
	odd := []string{"a", "a\x00", "a\xfe", "b'; --", "é"}
	testkit.Check(t, a.Update(ctx, []store.Key{key("a")}, func(w store.Writer) error {
		for _, name := range append(odd, "gone") {
			testkit.Check(t, w.Put(store.Entry{Key: key(name), Value: []byte(name)}))
		}
		testkit.Check(t, w.Put(store.Entry{Key: key("gone")}))
		testkit.Check(t, w.Put(store.Entry{Key: store.Key{Table: "other", Name: "a1"}, Value: []byte("x")}))
		if got := names(t, w, "", store.End, 100); !slices.Equal(got, odd) {
			t.Errorf("a writer scans %q, want its own writes %q", got, odd)
		}
		return nil
	}))

	refused := errors.New("refused")
	if err := a.Update(ctx, nil, func(w store.Writer) error {
		testkit.Check(t, w.Put(store.Entry{Key: key("a")}))
		names(t, w, "", store.End, 1) // sends the write on
		return refused
	}); !errors.Is(err, refused) {
		t.Fatalf("got %v, want the function's error", err)
	}
	testkit.Check(t, b.View(ctx, []store.Key{key("é"), key("gone")}, func(r store.Reader) error {
		for name, want := range map[string]string{"a": "a", "a\x00": "a\x00", "é": "é", "gone": ""} {
			if got, err := r.Get(key(name)); err != nil || string(got) != want || want == "" && got != nil {
				t.Errorf("Get(%q) = %q, %v", name, got, err)
			}
		}
		if got := names(t, r, "a\x00", "b'; --", 100); !slices.Equal(got, odd[1:3]) {
			t.Errorf("a range gave %q", got)
		}
		if got := names(t, r, "", store.End, 2); !slices.Equal(got, odd[:2]) {
			t.Errorf("a limit gave %q", got)
		}
		return nil
	}))

	var writers sync.WaitGroup
	for _, s := range []store.Store{a, b, a, b} {
		writers.Go(func() {
			for range 25 {
				if err := s.Update(ctx, []store.Key{key("n")}, func(w store.Writer) error {
					value, err := w.Get(key("n"))
					n, _ := strconv.Atoi(string(value))
					return errors.Join(err, w.Put(store.Entry{Key: key("n"), Value: []byte(strconv.Itoa(n + 1))}))
				}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	testkit.Check(t, a.View(ctx, nil, func(r store.Reader) error {
		n, err := r.Get(key("n"))
		if string(n) != "100" {
			t.Errorf("100 increments came to %s, so writers overlapped", n)
		}
		return err
	}))
}

func TestBolt(t *testing.T) {
	path := filepath.Join(t.TempDir(), "review.db")
	s, err := store.OpenBolt(path, time.Now)
	testkit.Check(t, err)
	conform(t, s, s)

	testkit.Check(t, s.Close())
	s = openBolt(t, path)
	testkit.Check(t, s.Write(t.Context(), []store.Entry{{Key: store.Key{Table: "format", Name: "version"}, Value: []byte("3")}}))
	testkit.Check(t, s.Close())
	if _, err := store.OpenBolt(path, time.Now); err == nil || !strings.Contains(err.Error(), "newer Waybill") {
		t.Errorf("a newer format gave %v", err)
	}
}

func TestPostgres(t *testing.T) {
	// A stricter default must not make a writer read from before its turn.
	url := testkit.StartPostgres(t, "fsync=off", "default_transaction_isolation='repeatable read'").Database(t)
	var stores [2]*store.Postgres
	var errs [2]error
	var opening sync.WaitGroup
	for i := range stores { // both try to migrate
		opening.Go(func() { stores[i], errs[i] = store.OpenPostgres(t.Context(), url, nil) })
	}
	opening.Wait()
	testkit.Check(t, errors.Join(errs[:]...))
	defer stores[0].Close()
	defer stores[1].Close()
	conform(t, stores[0], stores[1])

	testkit.Exec(t, url, "INSERT INTO waybill_migrations (version) VALUES (99)")
	if _, err := store.OpenPostgres(t.Context(), url, nil); err == nil || !strings.Contains(err.Error(), "version 99") {
		t.Errorf("a newer schema gave %v", err)
	}
}

func TestPostgresErrorsHoldNoPassword(t *testing.T) {
	for _, url := range []string{"postgres://u:MARKER@[bad/x", "postgres://u:MARKER@" + testkit.FreeAddress(t) + "/x"} {
		if _, err := store.OpenPostgres(t.Context(), url, nil); err == nil || strings.Contains(err.Error(), "MARKER") {
			t.Errorf("got %v", err)
		}
	}
}
