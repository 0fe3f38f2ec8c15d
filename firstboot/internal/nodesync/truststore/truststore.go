// Package truststore keeps a cluster's private CAs in the system's trust store.
package truststore

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

const (
	prefix = "imgbuild-cluster-"
	// recordPath says what the store holds. It is absent while that is nothing of ours.
	recordPath = "/var/lib/imgbuild/truststore.json"
	version    = 1
)

type record struct {
	Version int `json:"version"`
	// Digest covers the bundle and the system's CAs. It is empty while a change is under way.
	Digest string `json:"digest"`
}

// Store is the trust store of the system at Root.
type Store struct {
	Root   string
	Distro distro.Facts
	// Run runs a program.
	Run func(ctx context.Context, program string, args ...string) (string, error)
	// Reload has the programs that read the store only once read it again.
	Reload func(ctx context.Context) error
}

// Sync makes the store hold the CAs of bundle, and none from an earlier one. It does nothing
// if that is so, and finishes a change that was cut short.
func (s Store) Sync(ctx context.Context, bundle string) error {
	certificates, err := split(bundle)
	if err != nil {
		return err
	}
	recordFile := filepath.Join(s.Root, recordPath)
	done := record{Version: version, Digest: s.digest(bundle)}
	var recorded record
	_ = json.Unmarshal([]byte(fileio.Text(recordFile)), &recorded) // One that is damaged has the work done again.
	if recorded == done || len(certificates) == 0 && !fileio.Exists(recordFile) {
		return nil
	}
	if err := save(recordFile, record{Version: version}); err != nil {
		return err
	}
	if err := s.replaceFiles(certificates); err != nil {
		return err
	}
	if _, err := s.Run(ctx, s.Distro.UpdateCAs[0], s.Distro.UpdateCAs[1:]...); err != nil {
		return err
	}
	if err := s.Reload(ctx); err != nil {
		return err
	}
	if len(certificates) == 0 {
		return fileio.Remove(recordFile)
	}
	return save(recordFile, done)
}

func (s Store) replaceFiles(certificates [][]byte) error {
	stale, err := filepath.Glob(filepath.Join(s.Root, s.Distro.CADir, prefix+"*.crt"))
	for _, path := range stale {
		err = errors.Join(err, fileio.Remove(path))
	}
	for i, certificate := range certificates {
		_, keepErr := fileio.Keep(filepath.Join(s.Root, s.Distro.CADir, fmt.Sprintf("%s%d.crt", prefix, i+1)), certificate, 0o644)
		err = errors.Join(err, keepErr)
	}
	return err
}

func (s Store) digest(bundle string) string {
	digest := sha256.New()
	fmt.Fprintln(digest, bundle)
	// An upgrade changes these, but not a store that we have written.
	system, _ := filepath.Glob(filepath.Join(s.Root, s.Distro.SystemCAs))
	for _, path := range system {
		fmt.Fprintln(digest, fileio.Text(path))
	}
	return fmt.Sprintf("%x", digest.Sum(nil))
}

func split(bundle string) (certificates [][]byte, _ error) {
	for block, rest := pem.Decode([]byte(bundle)); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err != nil {
			return nil, problem.Errorf("its entry %d is not a certificate", len(certificates)+1).
				WithRemedy("correct the bundle, and run 'imgbuild cluster apply'")
		}
		certificates = append(certificates, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: block.Bytes}))
	}
	if len(certificates) == 0 && strings.TrimSpace(bundle) != "" {
		return nil, problem.New("it holds no PEM certificate", "correct the bundle, and run 'imgbuild cluster apply'")
	}
	return certificates, nil
}

func save(path string, r record) error {
	return fileio.KeepJSON(path, r, 0o644)
}
