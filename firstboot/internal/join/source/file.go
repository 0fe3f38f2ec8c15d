package source

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/api/joinfile/detect"
	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/text/problem"
)

func (w *Watcher) watchFile(ctx context.Context, path string) {
	for backoff.Sleep(ctx, scanInterval) {
		w.readFile(path)
	}
}

func (w *Watcher) readFile(path string) {
	offer, err := ReadFile(w.options.Root, path)
	w.publish(path, offer, err)
}

// ReadFile returns the offer in a file on the node, or nil if there is no such file.
func ReadFile(root, path string) (*Offer, error) {
	folder := os.DirFS(filepath.Join(root, filepath.Dir(path)))
	data, err := detect.ReadFile(folder, filepath.Base(path))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	credential, err := parseCredential(data, folder)
	if err != nil {
		return nil, err
	}
	return &Offer{Kind: File, Source: path, Credential: credential}, nil
}

// parseCredential keeps line numbers in sight: a problem shows its line only after a file.
func parseCredential(data []byte, beside fs.FS) (*joinfile.Credential, error) {
	credential, err := joinfile.Parse(data, beside)
	var problems problem.List
	problems.Add(err)
	for i := range problems {
		if problems[i].Line > 0 {
			problems[i].File, problems[i].Line = fmt.Sprint("line ", problems[i].Line), 0
		}
	}
	return credential, problems.Err()
}
