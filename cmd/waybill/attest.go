package main

import (
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/pinning"
	"github.com/waybill-proxy/waybill/proxy/attest"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/receipts"
)

func init() { register(newAttest) }

type attestFlags struct {
	key, origin, identity, artifact, digest, output string
	certificates, pins, effects                     []string
	lifetime                                        time.Duration
}

func newAttest(a *app) *cobra.Command {
	var f attestFlags
	cmd := &cobra.Command{
		Use:   "attest",
		Short: "Sign a deployment attestation, in a deploy pipeline",
		Example: `  waybill attest keygen deployer
  waybill attest --key deployer.key --origin https://mcp.example --cert server.pem \
    --artifact release-mcp.tar --effects release.create_draft=draft_release_created -o deploy.dsse.json`,
		RunE: func(*cobra.Command, []string) error {
			signed, err := f.sign(time.Now().UTC())
			if err != nil {
				return problem.Usage(err)
			}
			if signed = append(signed, '\n'); f.output != "" {
				// A proxy may be reading the file, and must never see half of it.
				return renameio.WriteFile(f.output, signed, 0o644)
			}
			_, err = a.out.Write(signed)
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.key, "key", "", "the signing key: a PEM `FILE`, Ed25519 or ECDSA P-256")
	flags.StringVar(&f.origin, "origin", "", "the `URL` at which the server is reached")
	flags.StringArrayVar(&f.certificates, "cert", nil, "a PEM `FILE` that starts with the server's certificate; may be repeated")
	flags.StringArrayVar(&f.pins, "pin", nil, "a key of the server, as `sha256/BASE64`; may be repeated")
	flags.StringVar(&f.identity, "identity", "", "the server's SPIFFE `ID` (default: the certificate's, or else the host name)")
	flags.StringVar(&f.artifact, "artifact", "", "the `FILE` that was deployed")
	flags.StringVar(&f.digest, "artifact-digest", "", "or its digest, as `sha256:HEX`, such as an image's")
	flags.StringArrayVar(&f.effects, "effects", nil, "what a tool can cause, as `TOOL=EFFECT,EFFECT`; may be repeated")
	f.lifetime = 30 * 24 * time.Hour
	spanFlag(cmd, &f.lifetime, "how long the attestation is valid, as a `TIME` such as 12h (default 30d)")
	flags.StringVarP(&f.output, "output", "o", "", "the `FILE` to replace (default: standard output)")
	cmd.AddCommand(newAttestKeygen(a))
	return cmd
}

func (f *attestFlags) sign(now time.Time) ([]byte, error) {
	if f.key == "" || f.origin == "" || (f.artifact == "") == (f.digest == "") {
		return nil, errors.New("attest needs --key, --origin, and one of --artifact and --artifact-digest")
	}
	text, err := os.ReadFile(f.key)
	if err != nil {
		return nil, err
	}
	key, err := attest.ParsePrivateKey(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.key, err)
	}
	d := &attest.Deployment{ArtifactDigest: f.digest, ServiceIdentity: f.identity, Tools: map[string][]string{}, IssuedAt: now, ExpiresAt: now.Add(f.lifetime)}
	if err := errors.Join(f.describeServer(d), f.hashArtifact(d), f.listEffects(d)); err != nil {
		return nil, err
	}
	signed, err := attest.Sign(d, key)
	if err != nil {
		return nil, fmt.Errorf("the attestation would not be valid: %w", err)
	}
	return signed, nil
}

func (f *attestFlags) describeServer(d *attest.Deployment) error {
	origin, _, err := policy.ParseURL(f.origin)
	if err != nil {
		return fmt.Errorf("--origin: %w", err)
	}
	for _, text := range f.pins {
		pin, err := pinning.ParsePin(text)
		if err != nil {
			return fmt.Errorf("--pin: %w", err)
		}
		d.Keys = append(d.Keys, pin)
	}
	for _, path := range f.certificates {
		leaf, err := readLeaf(path)
		if err != nil {
			return fmt.Errorf("--cert %s: %w", path, err)
		}
		identity := pinning.Identity(leaf, string(origin.Host))
		if d.ServiceIdentity = cmp.Or(d.ServiceIdentity, identity); d.ServiceIdentity != identity {
			return fmt.Errorf("--cert %s has the identity %s, and not %s", path, identity, d.ServiceIdentity)
		}
		d.Keys = append(d.Keys, pinning.PinOf(leaf))
	}
	if origin.Scheme == policy.HTTPS && len(d.Keys) == 0 {
		return errors.New("an https origin needs --cert or --pin, which tie the attestation to its server")
	}
	d.Origin, d.ServiceIdentity = origin.String(), cmp.Or(d.ServiceIdentity, string(origin.Host))
	return nil
}

func readLeaf(path string) (*x509.Certificate, error) {
	text, err := os.ReadFile(path)
	if err == nil {
		text, err = policy.Text(text)
	}
	if err != nil {
		return nil, err
	}
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			return x509.ParseCertificate(block.Bytes)
		}
	}
	return nil, errors.New("it holds no PEM certificate")
}

func (f *attestFlags) hashArtifact(d *attest.Deployment) error {
	if f.artifact == "" {
		return nil
	}
	file, err := os.Open(f.artifact)
	if err != nil {
		return err
	}
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	d.Artifact, d.ArtifactDigest = filepath.Base(f.artifact), receipts.DigestText(hash.Sum(nil))
	return err
}

func (f *attestFlags) listEffects(d *attest.Deployment) error {
	for _, flag := range f.effects {
		tool, list, ok := strings.Cut(flag, "=")
		if tool = strings.TrimSpace(tool); !ok || tool == "" {
			return fmt.Errorf("--effects %q: write it as TOOL=EFFECT,EFFECT", flag)
		}
		effects := append(d.Tools[tool], strings.Fields(strings.ReplaceAll(list, ",", " "))...)
		slices.Sort(effects)
		d.Tools[tool] = slices.Compact(effects)
	}
	return nil
}

func newAttestKeygen(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "keygen NAME",
		Short: "Write a new signing key to NAME.key, and its public key to NAME.pub",
		Args:  cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			files := struct {
				Private string `json:"private_key"`
				Public  string `json:"public_key"`
			}{args[0] + ".key", args[0] + ".pub"}
			private, public, err := attest.GenerateKey()
			if err == nil {
				err = createFile(files.Private, private, 0o600)
			}
			if err != nil {
				return err
			}
			if err := createFile(files.Public, public, 0o644); err != nil {
				return errors.Join(err, os.Remove(files.Private))
			}
			return show(a, files, func() {
				a.sayf("Wrote %s, for the deploy pipeline alone, and %s, for the binding's mcp.attestation.keys.", files.Private, files.Public)
			})
		},
	}
}

// createFile writes a file that must not exist yet.
func createFile(path string, content []byte, mode os.FileMode) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Close())
}
