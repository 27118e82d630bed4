package policy

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxFileBytes bounds the policy file, and each file that it names.
const MaxFileBytes = 16 << 20

// A Path names a file that is not read when the policy loads.
type Path struct {
	// Name is as the policy wrote it, and Abs is where that is.
	Name, Abs string
}

func (p *Path) decodeNode(l *loader, n *yaml.Node) error {
	err := decodeScalar(n, reflect.ValueOf(&p.Name).Elem())
	p.Abs = l.abs(p.Name)
	return err
}

// A File is a text file that is read when the policy loads.
type File struct {
	Path
	Content []byte
}

func (f *File) decodeNode(l *loader, n *yaml.Node) error {
	err := f.Path.decodeNode(l, n)
	if err == nil {
		f.Content, err = l.read(f.Abs)
	}
	return err
}

// A SecretFile holds a token or a key. It is read when the policy loads, and
// listed in Policy.SecretFiles so that a confined run cannot read it.
type SecretFile struct {
	Path
	// Value is the file's text without the white space round it.
	Value string
}

func (s *SecretFile) decodeNode(l *loader, n *yaml.Node) error {
	var f File
	if err := f.decodeNode(l, n); err != nil {
		return err
	}
	s.Path, s.Value = f.Path, string(bytes.TrimSpace(f.Content))
	if s.Value == "" {
		return fmt.Errorf("%s is empty", s.Abs)
	}
	l.secrets = append(l.secrets, s.Abs)
	return nil
}

// String names the file, so that printing a section shows no secret.
func (s SecretFile) String() string { return s.Abs }

// abs resolves a path of the policy against the policy's folder.
func (l *loader) abs(name string) string {
	if filepath.IsAbs(name) {
		return filepath.Clean(name)
	}
	return filepath.Join(l.dir, name)
}

// read returns a file as UTF-8 text, reading it once however often it is named.
func (l *loader) read(path string) ([]byte, error) {
	if content, ok := l.files[path]; ok {
		return content, nil
	}
	content, err := ReadText(path)
	if err == nil {
		l.files[path] = content
	}
	return content, err
}

// ReadText returns the Text of a file of at most MaxFileBytes.
func ReadText(path string) ([]byte, error) {
	content, err := readFile(path)
	if err != nil {
		return nil, err
	}
	return Text(content)
}

// Texts returns the Text of File and of each of Files, as they were loaded.
func (p *Policy) Texts() map[string][]byte {
	own, _ := Text(p.Source) // It has been parsed.
	texts := map[string][]byte{p.File: own}
	maps.Copy(texts, p.texts)
	return texts
}

// Text returns a file's bytes as UTF-8 with no byte order mark.
func Text(content []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	return text, err
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, MaxFileBytes+1))
	if len(content) > MaxFileBytes {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", path, MaxFileBytes>>20)
	}
	return content, err
}

// Certificates is a PEM file of one or more certificates.
type Certificates struct {
	File
	Parsed []*x509.Certificate
}

func (c *Certificates) validate(*loader) error {
	for block, rest := pem.Decode(c.Content); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return fmt.Errorf("%s: %w", c.Abs, err)
		}
		c.Parsed = append(c.Parsed, certificate)
	}
	if len(c.Parsed) == 0 {
		return errors.New(c.Abs + " holds no PEM certificate")
	}
	return nil
}

func addCertificates(pool *x509.CertPool, files []Certificates) *x509.CertPool {
	for _, file := range files {
		for _, certificate := range file.Parsed {
			pool.AddCert(certificate)
		}
	}
	return pool
}

// A KeyPair is a certificate chain and its private key, each in a PEM file.
type KeyPair struct {
	Certificate Certificates `yaml:"certificate,required"`
	Key         SecretFile   `yaml:"key,required"`
	TLS         *tls.Certificate
}

func (k *KeyPair) validate(*loader) (err error) {
	k.TLS, err = loadKeyPair(k.Certificate, k.Key)
	return err
}

func loadKeyPair(certificate Certificates, key SecretFile) (*tls.Certificate, error) {
	pair, err := tls.X509KeyPair(certificate.Content, []byte(key.Value))
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %s", certificate.Name, key.Name, strings.TrimPrefix(err.Error(), "tls: "))
	}
	return &pair, nil
}
