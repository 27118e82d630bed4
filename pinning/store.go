package pinning

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/receipts/durable"
)

const (
	// CAFile, in the CA's folder, holds the certificates that clients trust.
	CAFile = "ca.pem"
	// CAKeysFile holds every key and certificate of the CA. Each change to the
	// CA is one rename of this file, and CAFile is derived from it.
	CAKeysFile = "ca-keys.json"

	storeVersion = 1
)

// stored is the format of CAKeysFile. Each string is a certificate and its key in PEM.
type stored struct {
	Version  int    `json:"version"`
	Signing  string `json:"signing"`
	Next     string `json:"next,omitempty"`
	Previous string `json:"previous,omitempty"`
}

// authorities is everything that clients should trust at one time.
type authorities struct {
	stored                  stored
	signing, next, previous *authority
}

// CreateCA makes a new CA in dir. It never replaces one: if either of the
// CA's files is there, the error matches fs.ErrExist.
func CreateCA(dir string) error {
	if _, err := os.Lstat(filepath.Join(dir, CAFile)); err == nil {
		return fmt.Errorf("create a CA: %s: %w", filepath.Join(dir, CAFile), fs.ErrExist)
	}
	signing, err := generate(time.Now())
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	set, err := stored{Version: storeVersion, Signing: signing}.parse()
	if err != nil {
		return err
	}
	return set.write(dir, os.Link)
}

// A RotationStep is one of the three steps that replace a CA without a moment
// in which clients distrust it.
type RotationStep string

const (
	Stage  RotationStep = "stage"  // make the next CA and add it to ca.pem
	Switch RotationStep = "switch" // sign with it, once clients have the new ca.pem
	Retire RotationStep = "retire" // drop the previous CA and its key
)

var rotating sync.Mutex

// RotateCA takes one step on the CA that CreateCA made in dir, even an expired
// one. A loaded CA follows when it is reloaded.
//
// record is told what the CA will be, once only a rename is left. If it fails,
// the step is not taken.
func RotateCA(dir string, step RotationStep, now time.Time, record func(CAStatus) error) (CAStatus, error) {
	rotating.Lock()
	defer rotating.Unlock()
	set, err := readStore(dir)
	if err != nil {
		return CAStatus{}, err
	}
	repaired, err := set.publish(dir)
	if err != nil {
		return CAStatus{}, err
	}
	s := set.stored
	switch step {
	case Stage:
		if s.Next != "" {
			return CAStatus{}, errors.New("a next CA is already staged: switch to it first")
		}
		if s.Next, err = generate(now); err != nil {
			return CAStatus{}, err
		}
	case Switch:
		switch {
		case s.Next == "":
			return CAStatus{}, errors.New("there is no next CA to switch to: stage one first")
		case s.Previous != "":
			return CAStatus{}, errors.New("the CA from the last rotation is still trusted: retire it first")
		case repaired:
			return CAStatus{}, fmt.Errorf("%s was out of date and has been rewritten: give it to clients, then switch again", CAFile)
		}
		if err := set.next.validAt(now); err != nil {
			return CAStatus{}, err
		}
		s.Signing, s.Next, s.Previous = s.Next, "", s.Signing
	case Retire:
		if s.Previous == "" {
			return CAStatus{}, errors.New("there is no previous CA to retire")
		}
		s.Previous = ""
	default:
		return CAStatus{}, fmt.Errorf("%q is not a step of a rotation: want %s, %s or %s", step, Stage, Switch, Retire)
	}
	if set, err = s.parse(); err != nil {
		return CAStatus{}, err
	}
	return set.status(), set.write(dir, func(from, to string) error {
		if err := record(set.status()); err != nil {
			return err
		}
		return os.Rename(from, to)
	})
}

func readStore(dir string) (*authorities, error) {
	path := filepath.Join(dir, CAKeysFile)
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the CA: %w", err)
	}
	var s stored
	if err := json.Unmarshal(data, &s); s.Version > storeVersion {
		return nil, fmt.Errorf("%s has format %d, and this Waybill reads only %d: upgrade it", path, s.Version, storeVersion)
	} else if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", path, err)
	}
	set, err := s.parse()
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", path, err)
	}
	return set, nil
}

func (s stored) parse() (*authorities, error) {
	signing, err := parseAuthority([]byte(s.Signing))
	set := &authorities{stored: s, signing: signing}
	if err == nil && s.Next != "" {
		set.next, err = parseAuthority([]byte(s.Next))
	}
	if err == nil && s.Previous != "" {
		set.previous, err = parseAuthority([]byte(s.Previous))
	}
	return set, err
}

// write saves the keys before it publishes their certificates.
func (set *authorities) write(dir string, place func(from, to string) error) error {
	data, err := json.Marshal(set.stored, jsontext.Multiline(true))
	if err != nil {
		return err
	}
	if err := writeFile(dir, CAKeysFile, append(data, '\n'), 0o600, place); err != nil {
		return err
	}
	_, err = set.publish(dir)
	return err
}

func (set *authorities) status() CAStatus {
	status := CAStatus{Signing: set.signing.chain[0], Trusted: set.trusted(), Ends: set.signing.ends()}
	if set.next != nil {
		status.Next = set.next.chain[0]
	}
	if set.previous != nil {
		status.Previous = set.previous.chain[0]
	}
	return status
}

// trusted lists the oldest first, so that a switch leaves CAFile as it was.
func (set *authorities) trusted() (certs []*x509.Certificate) {
	for _, a := range []*authority{set.previous, set.signing, set.next} {
		if a != nil {
			certs = append(append(certs, a.root()), a.others...)
		}
	}
	return certs
}

func (set *authorities) bundle() (bundle []byte) {
	for _, cert := range set.trusted() {
		bundle = append(bundle, CertificatePEM(cert.Raw)...)
	}
	return slices.Clip(bundle)
}

// publish makes CAFile match, and reports whether it had to change it.
func (set *authorities) publish(dir string) (bool, error) {
	bundle := set.bundle()
	if have, err := os.ReadFile(filepath.Join(dir, CAFile)); err == nil && bytes.Equal(have, bundle) {
		return false, nil
	}
	return true, writeFile(dir, CAFile, bundle, 0o644, os.Rename)
}

// writeFile leaves the old file or the whole new one after a crash. place is
// os.Rename to replace a file, or os.Link to refuse to.
func writeFile(dir, name string, data []byte, mode fs.FileMode, place func(from, to string) error) error {
	f, err := os.CreateTemp(dir, "."+name+".*")
	if err != nil {
		return fmt.Errorf("write %s: %w", name, err)
	}
	defer os.Remove(f.Name())
	_, err = f.Write(data)
	// An earlier change whose sync failed must not be overtaken by this one.
	if err = errors.Join(err, f.Chmod(mode), f.Sync(), f.Close(), durable.SyncFolder(dir)); err == nil {
		err = place(f.Name(), filepath.Join(dir, name))
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", name, err)
	}
	return durable.SyncFolder(dir)
}
