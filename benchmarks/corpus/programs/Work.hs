-- Garbage, threads and exceptions. Judging adds STM, asynchronous exceptions, callbacks and stack overflow.
import Control.Concurrent
import Control.Exception
import Control.Monad
import Data.List (foldl')
import qualified Data.Map as Map
import Foreign (FunPtr)
import GHC.Conc
import System.Environment
import System.Mem
import System.Timeout

foreign import ccall "wrapper" wrap :: (Int -> IO Int) -> IO (FunPtr (Int -> IO Int))
foreign import ccall "dynamic" unwrap :: FunPtr (Int -> IO Int) -> Int -> IO Int

tally :: Int -> Int
tally count = sum (Map.map length (foldl' add Map.empty [1 .. count]))
  where add table n = Map.insertWith (++) (n * 7919 `mod` 5003) (show n) table

failure :: IO a -> IO ()
failure work = void work `catch` \problem -> print (problem :: SomeException)

main :: IO ()
main = do
  judging <- (== ["judge"]) <$> getArgs
  boxes <- forM [1 .. 4] $ \i -> do
    box <- newEmptyMVar
    _ <- forkIO (putMVar box $! tally (i * if judging then 15000 else 10000))
    pure box
  mapM takeMVar boxes >>= print
  failure (evaluate (error "bottom") `finally` putStrLn "finally")
  when judging $ do
    total <- newTVarIO (0 :: Int)
    replicateM_ 50 (forkIO (replicateM_ 100 (atomically (readTVar total >>= writeTVar total . (+ 1)))))
    atomically (readTVar total >>= \n -> when (n < 5000) retry)
    timeout 20000 (evaluate (tally maxBound)) >>= print
    failure (newEmptyMVar >>= takeMVar)
    failure (evaluate (foldr (+) 0 [1 .. 10 ^ 8 :: Integer]))
    callback <- wrap (\n -> performGC >> pure (tally n))
    unwrap callback 1000 >>= print
    print (3 ^ 5000 `mod` 1000003 :: Integer)
