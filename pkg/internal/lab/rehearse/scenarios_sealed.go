package rehearse

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/sealing"
	"imgbuild/internal/sys/command"
	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/internal/stick"
)

var (
	lockedLine  = regexp.MustCompile(`^this machine needs its recovery key`)
	startedLine = regexp.MustCompile(`^Starting: `)
)

// awaitDisk switches a sealed guest on, and reports whether its TPM has unlocked the disk.
func (g *guest) awaitDisk(ctx context.Context) (unlocked bool, err error) {
	if err := g.powerOn(ctx); err != nil {
		return false, err
	}
	err = g.await(ctx, "it to start, or to ask for its recovery key", func(lines []string) bool {
		unlocked = slices.ContainsFunc(lines, startedLine.MatchString)
		return unlocked || slices.ContainsFunc(lines, lockedLine.MatchString)
	})
	return unlocked, err
}

// comeBack expects a guest that is off to become Ready unaided.
func (g *guest) comeBack(ctx context.Context) error {
	unlocked, err := g.awaitDisk(ctx)
	if err != nil {
		return err
	}
	if !unlocked {
		return failf("the TPM does not unlock the disk in the machine that it is sealed to")
	}
	if _, err := g.awaitReady(ctx); err != nil {
		return err
	}
	return g.expectWorkers(ctx, guestName)
}

func stolenDisk(ctx context.Context, s *stage) error {
	secret := rand.Text()
	original, _, err := s.join(ctx, setup{files: []clusterdir.File{{Path: "/etc/imgbuild/rehearsal.data", Data: []byte(secret), Mode: 0o600}}})
	if err != nil {
		return err
	}
	original.powerCut()
	s.sayf("the disk is searched for a planted secret")
	grep := exec.CommandContext(ctx, "grep", "--quiet", "--fixed-strings", "--null-data", "--text", secret, "--", original.disk)
	if err := grep.Run(); err == nil {
		return failf("a planted secret can be read from the disk")
	} else if grep.ProcessState.ExitCode() != 1 {
		return fmt.Errorf("cannot search the disk: %w", err)
	}
	thief, err := s.addGuest(setup{})
	if err := cmp.Or(err, command.Run(ctx, "cp", "--reflink=auto", "--", original.disk, thief.disk)); err != nil {
		return err
	}
	s.sayf("a copy of the disk is put into another machine")
	if unlocked, err := thief.awaitDisk(ctx); err != nil {
		return err
	} else if unlocked {
		return failf("the disk unlocks in another machine")
	}
	thief.powerCut()
	return original.comeBack(ctx)
}

func firmwareUpdate(ctx context.Context, s *stage) error {
	hasCode := func(node *corev1.Node) bool { return node.Annotations[clusterstate.RecoveryCodeAnnotation] != "" }
	g, node, err := s.join(ctx, setup{}, hasCode)
	if err != nil {
		return err
	}
	g.powerCut()
	s.sayf("the firmware gets a dbx update")
	if err := addDBX(g.variablesPath()); err != nil {
		return err
	}
	unlocked, err := g.awaitDisk(ctx)
	if err == nil && !unlocked {
		err = g.plugRecoveryKey(node.Annotations[clusterstate.RecoveryCodeAnnotation])
	}
	if err == nil {
		_, err = g.awaitReady(ctx)
	}
	if err != nil {
		return err
	}
	// The stick does not outlast this.
	g.powerCut()
	return g.comeBack(ctx)
}

func (g *guest) plugRecoveryKey(code string) error {
	key, err := sealing.RecoveryKeyOf(code, g.worker.sealingKey.Recovery)
	if err != nil {
		return failf("the node's recovery code gives no key: %v", err)
	}
	_, err = g.plug(func(image *os.File) error {
		return stick.WriteFiles(image, map[string][]byte{"recovery-key.txt": []byte(key + "\n")})
	})
	return err
}
