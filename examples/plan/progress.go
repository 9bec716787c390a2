package main

import (
	"fmt"
	"io"
	"sync/atomic"
	"time"
)

// showProgress returns a function to be told of each step, and one that ends the show.
// The step under way is printed at each tick, so a short run prints nothing.
func showProgress(w io.Writer, ticks <-chan time.Time) (step func(string), stop func()) {
	var current atomic.Pointer[string]
	start, done := time.Now(), make(chan struct{})
	go func() {
		for {
			select {
			case now := <-ticks:
				if text := current.Load(); text != nil {
					fmt.Fprintf(w, "progress: %v: %s\n", now.Sub(start).Round(time.Second), *text)
				}
			case <-done:
				return
			}
		}
	}()
	return func(text string) { current.Store(&text) }, func() { done <- struct{}{} }
}
