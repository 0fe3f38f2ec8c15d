package build

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"imgbuild/internal/sys/jsonfile"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cache"
)

// answerLifetime is how long a build without a lock can miss a security update.
const answerLifetime = 24 * time.Hour

const answerKind, answerFile = "resolved", "answer.json"

var errNothingRemembered = problem.New("the cache holds no earlier choice for this blueprint",
	"run 'imgbuild lock' with a network, and without --offline")

// remember returns the network's answer for key. It asks again when the stored one has expired, or for an update.
// ask gets the answer before, which may be empty. A failure leaves that one stored.
func remember[T any](ctx context.Context, s *session, key cache.Key, ask func(last T) (T, error)) (answer T, err error) {
	store := func(dir string) error {
		fresh, err := ask(answer)
		if err != nil {
			return err
		}
		answer = fresh
		return jsonfile.Write(filepath.Join(dir, answerFile), fresh, 0o644)
	}
	asked := false
	dir, err := s.cache.LastingEntry(ctx, answerKind, key, func(dir string) error {
		if s.options.Offline {
			return errNothingRemembered
		}
		asked = true
		return store(dir)
	})
	if err != nil || asked {
		return answer, err
	}
	file := filepath.Join(dir, answerFile)
	info, err := os.Stat(file)
	if err != nil {
		return answer, err
	}
	if err := jsonfile.Read(file, &answer); err != nil {
		return answer, err
	}
	switch {
	case s.options.Update:
		err = store(dir)
	case !s.options.Offline && time.Since(info.ModTime()).Abs() > answerLifetime:
		if err = store(dir); err != nil {
			err = fmt.Errorf("%w\nWithout a lock, a build looks for updates once a day. To go on with what it found on %s, "+
				"run 'imgbuild lock --offline' with the same --distro and --blueprint", err, info.ModTime().Format(time.DateOnly))
		}
	}
	return answer, err
}
