// Package batch is 'imgbuild flash': it writes one image to several devices, each with a config of its own.
package batch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"imgbuild/internal/sys/blockdev"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/image/flash"
	"imgbuild/pkg/internal/image/personalize"
	"imgbuild/pkg/internal/output"
	"imgbuild/pkg/internal/progress"
	"imgbuild/pkg/nodeconfig"
)

// Request is one flash.
type Request struct {
	Image   string
	Devices []string
	Config  personalize.Options
	// NextRow gives each device the next unused row of the cluster's inventory.
	NextRow, Verify, Force bool
	// Confirm is shown what will be lost. Nothing is written if it fails.
	Confirm func(summary string) error
}

// Result is what became of one device.
type Result struct {
	Device   string `json:"device"`
	Name     string `json:"name,omitempty"`
	Written  int64  `json:"written"`
	Verified bool   `json:"verified"`
	Error    string `json:"error,omitempty"`
}

// Flash returns no results if it has touched no device.
func Flash(ctx context.Context, r Request, display *progress.Display) ([]Result, error) {
	source, err := flash.Open(ctx, r.Image, display)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	info, embedded, imageErr := readImage(source, r.Image)
	targets, err := flash.OpenTargets(r.Devices, source)
	defer flash.CloseAll(targets)
	if err := errors.Join(imageErr, err); err != nil {
		return nil, err
	}
	b, err := newBatch(ctx, r, source, info, embedded)
	if err != nil {
		return nil, err
	}
	if err := prepareFileTargets(info, targets, b.nodes, r.Force); err != nil {
		return nil, err
	}
	for _, notice := range b.notices {
		display.Notice(notice)
	}
	if err := r.Confirm(describe(ctx, r.Image, info, source, targets, b.nodes)); err != nil {
		return nil, err
	}
	for _, target := range exposedFiles(r.Image, b, targets) {
		display.Notice("other users can read " + target.Path + ", and the image may hold a secret: the file gets mode 0600")
		if err := os.Chmod(target.Path, 0o600); err != nil {
			return nil, problem.Of(err).WithRemedy("flash to a file of your own")
		}
	}
	if err := b.reserve(); err != nil {
		return nil, err
	}
	errs := flash.Run(ctx, source, targets, b.patches, r.Verify, display)
	var results []Result
	for i, target := range targets {
		result := Result{Device: target.Path, Name: b.nodes[i].Name, Written: source.Used(), Verified: r.Verify}
		if errs[i] != nil {
			result.Written, result.Verified, result.Error = 0, false, errs[i].Error()
		}
		results = append(results, result)
	}
	return results, errors.Join(errors.Join(errs...), b.release(errs))
}

// prepareFileTargets applies the rule for outputs to the files among the disks.
func prepareFileTargets(info image.Info, targets []*flash.Target, nodes []nodeconfig.Config, force bool) error {
	var errs []error
	for i, target := range targets {
		switch {
		case !target.IsFile():
		case output.IsImageFile(target.Path) && !force:
			errs = append(errs, problem.Problem{File: target.Path, Cause: "this would overwrite an image, as all names after the first are disks",
				Remedy: "flash one image at a time, or give --force to replace it"})
		default:
			content := output.Image(info.Image.Role, info.Format, info.SealingKey != "", nodes[i])
			errs = append(errs, output.Output{Path: target.Path, Content: content, Force: force}.Prepare())
		}
	}
	return errors.Join(errs...)
}

func readImage(source *flash.Image, path string) (image.Info, []byte, error) {
	info, embedded, err := image.Read(source.Path())
	if plain := (image.NoAreaError{}); errors.As(err, &plain) && !source.IsQCOW2() {
		return image.Info{Format: plain.Format}, nil, nil
	} else if err != nil {
		return info, nil, errors.New(strings.ReplaceAll(err.Error(), source.Path(), path))
	}
	if info.Format != image.ISO && info.Format != image.Raw {
		return info, nil, problem.Errorf("%s has the format %s, which only a virtual machine can boot", path, info.Format).
			WithRemedy("build it with --format=raw or --format=iso")
	}
	return info, embedded, nil
}

// exposedFiles returns the files among the disks that would show a secret to other users.
func exposedFiles(image string, batch *batch, targets []*flash.Target) []*flash.Target {
	othersRead := func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && info.Mode()&0o044 != 0
	}
	if !batch.secret && othersRead(image) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(targets), func(target *flash.Target) bool { return !target.IsFile() || !othersRead(target.Path) })
}

func describe(ctx context.Context, path string, info image.Info, source *flash.Image, targets []*flash.Target, nodes []nodeconfig.Config) string {
	what := "an image that does not describe itself"
	if !info.Foreign() {
		what = fmt.Sprintf("a %s image for %s (%s %s)", info.Image.Role, info.Image.Arch, info.Image.Name, info.Image.Release)
	}
	text := fmt.Sprintf("%s is %s, with %s to write. All data is lost on:", path, what, blockdev.Size(source.Used()))
	for i, target := range targets {
		effect := "A machine that boots from it runs live, and touches no disk."
		switch install := nodes[i].Install; {
		case info.Format == image.Raw:
			effect = "A machine that boots from it uses it as its system disk."
		case install.Wipe:
			effect = fmt.Sprintf("A machine that boots from it installs without asking (disk selector %q), and ERASES the selected disk.", install.To)
		case install.To != "":
			effect = fmt.Sprintf("A machine that boots from it installs without asking (disk selector %q). It never overwrites data.", install.To)
		case info.Foreign():
			effect = "The image does not say whether it runs live or installs."
		}
		text += "\n  " + target.String()
		if nodes[i].Name != "" {
			text += ", as " + nodes[i].Name
		}
		text += "\n    " + target.Contents(ctx) + "\n    " + effect
	}
	return text
}
